// Tables that join a slot, leave it or change while it serves them.
#include "tests/support/tenants.h"
#include <csignal>

#include "tests/support/fixture.h"
#include "tests/support/monitor.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

class Tenants : public RelayTest {
 protected:
  void SetUp() override {
    for (const std::string tenant : {"a", "b"}) create_tenant(*this, tenant);
    init(kTenants);
  }

  Outcome run_drain() { return command(Strings{"run", "--drain"} + kTenants); }
};
FOR_EACH_PLUGIN(Tenants);

TEST_P(Tenants, ARunningRelayNamesANewTableUntilInitAddsItAndThenSendsItsRows) {
  const Monitor monitor;
  Process& relay = start(kTenants + monitor.flags());
  create_tenant(*this, "c");
  sql(into_tenant("c", 1) + into_tenant("a", 2));
  relay.wait_for_log("table tenant_c.outbox matches --table, but is not being relayed");
  monitor.wait_for("unrelayed_tables", 1);
  EXPECT_TRUE(exits(0, command(Strings{"check"} + kTenants), {"tenant_c.outbox matches --table"}));

  const Outcome added = command(Strings{"init"} + kTenants);
  ASSERT_TRUE(exits(0, added, {"added table tenant_c.outbox", "took rows before it joined"}));
  sql(into_tenant("c", 3) + into_tenant("b", 4));
  const Messages live = take(3);
  EXPECT_EQ(numbers(live), range(2, 4));
  monitor.wait_for("unrelayed_tables", 0);
  EXPECT_EQ(relay.count_logged("tenant_c.outbox took rows before it joined"), 1U);
  relay.stop();
  EXPECT_EQ(take_all(), Messages{});
  EXPECT_EQ(unmarked(deliver(Strings{"replay", "--from-lsn", "earliest"} + kTenants)), live);

  const std::string advice = after_last("`outbox-relay ", added.err);
  EXPECT_EQ(ids(deliver(suggested_words(advice.substr(0, advice.find('`'))))),
            (Strings{"tenant_c.outbox:1", "tenant_c.outbox:2"}));
}

TEST_P(Tenants, EveryRowAfterItsTablesJoiningIsSentOnceWhileAllAreWriting) {
  start(kTenants);
  int body = 0;
  for (int tenant = 0; tenant < 12; ++tenant) {
    create_tenant(*this, std::to_string(tenant));
    sql(into_tenant("a", ++body));
    ASSERT_TRUE(exits(0, command(Strings{"init", "--only", "postgres"} + kTenants)));
    sql(into_tenant(std::to_string(tenant), ++body));
  }
  wait_until_confirmed();
  EXPECT_EQ(numbers(take_all()), range(1, body));
}

TEST_P(Tenants, InitWaitsForAWriterAndNamesItsRow) {
  create_tenant(*this, "c");
  Sql writer(postgres.url(name));
  writer("BEGIN;" + into_tenant("c", 1));
  EXPECT_TRUE(exits(1, command(Strings{"init", "--timeout", "2s"} + kTenants), {"tenant_c.outbox", "run init again"}));
  Process& adding = spawn(Strings{"init"} + kTenants);
  sql.wait_until("EXISTS (SELECT FROM pg_locks WHERE NOT granted AND relation = 'tenant_c.outbox'::regclass)");
  writer("COMMIT");
  EXPECT_TRUE(exits(0, adding.wait(), {"took rows before it joined"}));
  sql(into_tenant("c", 2));
  EXPECT_EQ(numbers(drain(kTenants)), Numbers{2});
}

TEST_P(Tenants, DroppingOneIsNoGapAndItsBacklogIsStillSent) {
  sql(into_tenant("a", 1) + into_tenant("b", 2));
  sql("DROP SCHEMA tenant_a CASCADE");
  const Strings flags = kTenants + Strings{"--after-confirm", "delete"};
  EXPECT_TRUE(exits(0, command(Strings{"check"} + flags)));
  Process& relay = start(flags + kFrequentChecks);
  EXPECT_EQ(ids(take(2)), (Strings{"tenant_a.outbox:1", "tenant_b.outbox:1"}));
  wait_until_confirmed();
  sql(into_tenant("b", 3) + "DROP SCHEMA tenant_b CASCADE");
  EXPECT_EQ(numbers(take(1)), Numbers{3});
  wait_until_confirmed();
  EXPECT_TRUE(exits(0, relay.stop()));
  EXPECT_TRUE(exits(0, command(Strings{"init"} + kTenants), {"tenant_a.outbox is gone"}));
  EXPECT_EQ(numbers(deliver(Strings{"replay", "--from-lsn", "earliest"} + kTenants)), range(1, 3));
}

TEST_P(Tenants, ANewTableWithAnOldNameGetsOtherIdsAndKeepsItsRows) {
  sql(into_tenant("a", 1));
  sql("DROP SCHEMA tenant_a CASCADE");
  create_tenant(*this, "a");
  init(kTenants);
  sql("INSERT INTO tenant_a.outbox (payload, event_type) VALUES ('2', NULL)");
  EXPECT_EQ(ids(drain(kTenants + kParkInvalid + Strings{"--after-confirm", "delete"})), Strings{"tenant_a.outbox:1"});
  EXPECT_EQ(parked(*this), Strings{"tenant_a.outbox#3:1"});
  EXPECT_EQ(sql("SELECT payload FROM tenant_a.outbox"), Strings{"2"});
}

TEST_P(Tenants, ARenamedTableKeepsItsIds) {
  sql(into_tenant("a", 1));
  sql("ALTER SCHEMA tenant_a RENAME TO tenant_z");
  sql(into_tenant("z", 2));
  if (plugin == "wal2json") {
    EXPECT_TRUE(exits(3, run_drain(), {"tenant_a.outbox was renamed"}));
    init(kTenants + Strings{"--accept-gap"});
    EXPECT_EQ(ids(drain(kTenants + kMark)), Strings{"tenant_a.outbox:1"});
  }
  const Strings verb = plugin == "wal2json" ? Strings{"backfill", "--all"} : Strings{"run", "--drain"};
  EXPECT_EQ(ids(deliver(verb + kTenants + kMark)), (Strings{"tenant_a.outbox:1", "tenant_a.outbox:2"}));
  EXPECT_EQ(sql.number("SELECT count(dispatched_at) FROM tenant_z.outbox"), 2);
  create_tenant(*this, "a");
  init(kTenants);
  sql(into_tenant("z", 3) + into_tenant("a", 4));
  const Messages messages = drain(kTenants);
  EXPECT_EQ(ids(messages), (Strings{"tenant_a.outbox:3", "tenant_a.outbox#3:1"}));
  EXPECT_EQ(messages.at(0).headers.at("outbox_table").text, "tenant_z.outbox");
}

TEST_P(Tenants, ANameThatPassesToAnotherTableMixesUpNeitherIdsNorRows) {
  sql(into_tenant("b", 1));
  drain(kTenants);
  sql("ALTER SCHEMA tenant_b RENAME TO tenant_old; ALTER SCHEMA tenant_a RENAME TO tenant_b");
  sql(into_tenant("b", 2));
  init(kTenants + Strings{"--accept-gap"});
  sql(into_tenant("b", 3));
  create_tenant(*this, "a");
  sql(into_tenant("a", 0));
  const Messages messages = drain(kTenants + Strings{"--after-confirm", "delete"});
  // With wal2json, the row from before the gap was accepted is left to the backfill.
  EXPECT_EQ(ids(messages),
            plugin == "wal2json" ? Strings{"tenant_a.outbox:2"} : (Strings{"tenant_a.outbox:1", "tenant_a.outbox:2"}));
  EXPECT_EQ(sql("SELECT payload FROM tenant_old.outbox"), Strings{"1"});
  EXPECT_EQ(sql("SELECT payload FROM tenant_a.outbox"), Strings{"0"});
}

TEST_P(Tenants, ARecreatedTablesRowsAreNotSentWithTheOldOnesIds) {
  sql(into_tenant("a", 1) + into_tenant("b", 2));
  sql("DROP SCHEMA tenant_a CASCADE; DROP SCHEMA tenant_b CASCADE");
  create_tenant(*this, "a");
  sql("BEGIN; SAVEPOINT inner_part");
  create_tenant(*this, "b");
  sql("COMMIT");
  sql(into_tenant("a", 3) + into_tenant("b", 4));
  if (plugin == "wal2json") {
    EXPECT_TRUE(exits(3, run_drain(), {"tenant_a.outbox was replaced"}));
    init(kTenants + Strings{"--accept-gap"});
  }

  EXPECT_EQ(numbers(drain(kTenants)), range(1, 2));
}

TEST_P(Tenants, ARunningRelayDoesNotSendThemEither) {
  Process& relay = start(kTenants + Strings{"--check-interval", "1h"});
  sql(into_tenant("a", 1));
  EXPECT_EQ(numbers(take(1)), Numbers{1});
  wait_until_confirmed();  // or the gap would repeat it
  sql("BEGIN; DROP SCHEMA tenant_a CASCADE");
  create_tenant(*this, "a");
  sql(into_tenant("a", 2) + "COMMIT");
  if (plugin == "wal2json") {
    EXPECT_TRUE(exits(3, relay.wait(), {"tenant_a.outbox was replaced"}));
  }

  init(kTenants + Strings{"--accept-gap"});
  sql(into_tenant("a", 3));
  relay.stop();
  EXPECT_EQ(ids(drain(kTenants)), Strings{"tenant_a.outbox#3:2"});
}

TEST_P(Tenants, AParkedRowRemembersThatItMayBeAnotherTables) {
  sql("INSERT INTO tenant_a.outbox (payload, event_type) VALUES ('1', NULL)");
  sql("ALTER SCHEMA tenant_a RENAME TO tenant_z");
  init(kTenants + Strings{"--accept-gap"});
  drain(kTenants + kParkInvalid);

  EXPECT_EQ(numbers(deliver({"parked", "retry", "--all", "--routing-key", "all", "--after-confirm", "delete"})),
            Numbers{1});
  EXPECT_EQ(sql.number("SELECT count(*) FROM tenant_z.outbox"), plugin == "wal2json" ? 1 : 0);
}

TEST_P(Tenants, TailMissesNothingWhileATenantJoins) {
  start(kTenants);
  Process& tail = spawn(Strings{"tail"} + kTenants);
  tail.wait_for_log("printing the events");
  tail.signal(SIGSTOP);
  create_tenant(*this, "c");
  init(kTenants);
  sql(into_tenant("c", 1) + into_tenant("a", 2));
  wait_until_confirmed();
  tail.signal(SIGCONT);

  wait_until("both are printed", [&] { return lines(tail.out()).size() == 2; });
  EXPECT_TRUE(mentions(tail.out(), {"tenant_c.outbox:1", "tenant_a.outbox:1"}));
}

TEST_P(Tenants, ATableThatComesBackKeepsItsIds) {
  init({"--table", "tenant_a.outbox", "--accept-gap"});
  init(kTenants);
  sql(into_tenant("b", 1));
  EXPECT_EQ(ids(drain(kTenants)), Strings{"tenant_b.outbox:1"});
}

TEST_P(Tenants, OnlyAUuidGoesWithoutItsTablesName) {
  sql("CREATE SCHEMA tenant_c; CREATE TABLE tenant_c.outbox (id uuid, event_type text, payload json)");
  init(kTenants);
  sql("ALTER TABLE tenant_c.outbox ALTER id TYPE int USING 0; INSERT INTO tenant_c.outbox VALUES (1, 'x', '1')");
  EXPECT_EQ(ids(drain(kTenants)), Strings{"tenant_c.outbox:1"});
}

TEST_P(Tenants, RowsThatLeftTheStreamForATimeAreAGapThatNamesTheirTable) {
  if (plugin == "wal2json") {
    sql("ALTER TABLE tenant_b.outbox RENAME TO away");
    sql("INSERT INTO tenant_b.away (payload) VALUES ('1')");
    sql("ALTER TABLE tenant_b.away RENAME TO outbox");
  } else {
    sql("ALTER PUBLICATION " + name + " SET (publish = 'update')");
    sql(into_tenant("b", 1));
    sql("ALTER PUBLICATION " + name + " SET (publish = 'insert')");
  }
  EXPECT_TRUE(exits(3, run_drain(), {"tenant_b.outbox"}));
  EXPECT_TRUE(exits(3, command(Strings{"init"} + kTenants)));
  EXPECT_TRUE(exits(2, command({"init", "--accept-gap"}), {"selects none", "tenant_*.outbox"}));
  init(kTenants + Strings{"--accept-gap"});
  sql(into_tenant("b", 2));
  EXPECT_EQ(ids(drain(kTenants)), Strings{"tenant_b.outbox:2"});
}

TEST_P(Tenants, HarmlessChangesAreNoGapEvenBesideRowsFromBeforeAJoining) {
  create_tenant(*this, "c");
  create_tenant(*this, "d");
  sql(into_tenant("c", 0) + into_tenant("d", 0));
  init(kTenants);
  sql(into_tenant("c", 1) + into_tenant("d", 2));
  sql("DROP SCHEMA tenant_d CASCADE; GRANT USAGE ON SCHEMA tenant_c TO PUBLIC");
  if (plugin == "pgoutput") sql("ALTER PUBLICATION " + name + " SET (publish = 'insert')");
  EXPECT_TRUE(exits(0, run_drain(), {"looking for rows"}));
  EXPECT_EQ(numbers(take_all()), range(1, 2));
}

TEST_P(Tenants, ARunningRelayStopsAtABreakInAnyOfThem) {
  Process& relay = start(kTenants + kFrequentChecks);
  sql(plugin == "wal2json" ? make_unlogged("tenant_b.outbox")
                           : "ALTER PUBLICATION " + name + " DROP TABLE tenant_b.outbox");
  EXPECT_TRUE(exits(3, relay.wait(), {"table tenant_b.outbox"}));
}

class Since15Tenants : public SandboxTest {
 protected:
  Since15Tenants() : SandboxTest({}, "pgoutput") {}
};

TEST_F(Since15Tenants, NoRowGoesOutWithoutAColumnThatThePublicationHasDropped) {
  create_tenant(*this, "a");
  init(kTenants);
  Process& relay = start(kTenants + Strings{"--check-interval", "1h"});
  sql(into_tenant("a", 1));
  EXPECT_EQ(numbers(take(1)), Numbers{1});
  sql("ALTER PUBLICATION " + name + " SET TABLE tenant_a.outbox (id, aggregate_id, event_type, payload)");
  sql(into_tenant("a", 2));
  EXPECT_TRUE(exits(3, relay.wait(), {"tenant_a.outbox"}));
  EXPECT_EQ(take_all(), Messages{});
}

TEST_P(Tenants, ATableThatIsNamedIsAGapIfItIsDroppedAndLeavesOnlyOnRequest) {
  sql("CREATE TABLE named (type text, payload text); CREATE TABLE leaving (type text, payload text)");
  const Strings with_named = kTenants + Strings{"--table", "named"};
  init(with_named + Strings{"--table", "leaving"});
  sql("INSERT INTO leaving VALUES ('x', '1')");
  EXPECT_TRUE(exits(2, command(Strings{"init"} + with_named), {"public.leaving", "--accept-gap"}));
  EXPECT_TRUE(exits(0, command(Strings{"init", "--accept-gap"} + with_named), {"public.leaving has left"}));
  sql("INSERT INTO leaving VALUES ('x', '0'); INSERT INTO named VALUES ('x', '2')");
  EXPECT_EQ(numbers(drain(with_named)), range(1, 2));
  sql("DROP TABLE named");
  EXPECT_TRUE(exits(3, command(Strings{"run", "--drain"} + with_named), {"public.named was dropped"}));
}

class OneTableToSeveral : public RelayTest {};
FOR_EACH_PLUGIN(OneTableToSeveral);

TEST_P(OneTableToSeveral, ARunningRelayThatHasTheNewSettingsGoesOn) {
  init();
  create_tenant(*this, "a");
  const Strings tables = kTenants + Strings{"--table", "outbox"};
  start(tables).wait_for_log("tenant_a.outbox matches --table, but is not being relayed");
  insert();
  EXPECT_FALSE(take(1).at(0).headers.contains("outbox_table"));
  init(tables);
  sql(into_tenant("a", 2));
  insert();
  const Messages messages = take(2);
  EXPECT_EQ(ids(messages), (Strings{"tenant_a.outbox:1", id_of(2)}));
  EXPECT_EQ(messages.at(1).headers.at("outbox_table").text, "public.outbox");
}

TEST_P(OneTableToSeveral, NeedsNoGapAndShiftsNoIdOrOrdinal) {
  sql("CREATE TABLE outbox (type text, payload text)");
  create_tenant(*this, "a");
  init();
  // So that the other table's rows are in the stream all along, as they are with wal2json.
  if (plugin == "pgoutput") sql("ALTER PUBLICATION " + name + " ADD TABLE tenant_a.outbox");
  sql(into_tenant("a", 0) + "INSERT INTO outbox VALUES ('x', '1'), (NULL, '2'), ('x', '3')");
  const Strings tables = kTenants + Strings{"--table", "outbox"};
  Process& relay = start(kHold);
  relay.wait_for_log("holding message");
  const Message first = take(1).at(0);
  relay.stop();
  EXPECT_TRUE(exits(2, command(Strings{"init"} + kTenants), {"serves table public.outbox"}));
  init(tables);

  sql(into_tenant("a", 4) + "INSERT INTO outbox VALUES ('x', '5')");
  const Messages rest = drain(tables + Strings{"--routing-key", "all"});
  ASSERT_EQ(numbers(rest), range(2, 5));
  EXPECT_EQ(ids(rest), (Strings{first.lsn() + "-1", first.lsn() + "-2", "tenant_a.outbox:2", rest[3].lsn() + "-0"}));
  EXPECT_EQ(rest[0].headers.at("outbox_table").text, "public.outbox");
  EXPECT_EQ(deliver(Strings{"replay", "--from-lsn", "earliest", "--routing-key", "all"} + tables).at(0).id(),
            first.id());
}

}  // namespace
}  // namespace outbox::test
