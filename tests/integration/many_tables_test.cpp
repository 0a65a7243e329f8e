// One slot for several outbox tables: their order, ids and settings, and every verb on them.
#include "tests/support/check_fixture.h"
#include "tests/support/parking.h"
#include "tests/support/tenants.h"

namespace outbox::test {
namespace {

class ManyTables : public RelayTest {
 protected:
  void SetUp() override {
    for (const std::string tenant : {"a", "b"}) create_tenant(*this, tenant);
  }

  Strings left_in(const std::string& tenant, const std::string& condition = "true") {
    return sql("SELECT payload FROM tenant_" + tenant + ".outbox WHERE " + condition + " ORDER BY id");
  }

  TempDir dir_;
};
FOR_EACH_PLUGIN(ManyTables);

TEST_P(ManyTables, EventsGoOutInCommitOrderWithIdsThatCannotCollide) {
  sql(R"(CREATE SCHEMA billing; CREATE TABLE billing."Events" ("Id" uuid, "Type" text, "Content" text);
         CREATE TABLE bare (type text, payload text); CREATE TABLE tenant_a.other (type text, payload text))");
  const Strings tables = kTenants + Strings{"--table", R"(billing."Events")", "--table", "bare"};
  init(tables);
  const std::string uuid = "00000000-0000-4000-8000-000000000002";
  sql(into_tenant("a", 1) + R"(INSERT INTO billing."Events" VALUES (')" + uuid + "', 'paid', '2');" +
      "INSERT INTO tenant_a.other VALUES ('no', '0'); INSERT INTO bare VALUES ('x', '3');" + into_tenant("b", 4) +
      "INSERT INTO bare VALUES ('x', '5')");
  sql(into_tenant("a", 6));
  const Strings flags = tables + Strings{"--routing-key", "{schema}.{table}.{event_type}"};
  const Messages messages = drain(flags);
  ASSERT_EQ(numbers(messages), range(1, 6));
  const std::string bare = "public.bare:" + messages[0].lsn();
  EXPECT_EQ(ids(messages),
            (Strings{"tenant_a.outbox:1", uuid, bare + "-0", "tenant_b.outbox:1", bare + "-1", "tenant_a.outbox:2"}));
  EXPECT_EQ(messages[4].seq(), 4);
  EXPECT_EQ(messages[1].routing_key, "billing.Events.paid");
  EXPECT_EQ(messages[1].headers.at("outbox_table").text, R"(billing."Events")");
  EXPECT_EQ(slots(), (Strings{slot, history_slot()}));

  const Strings replay = {"replay", "--from-lsn", "earliest", "--routing-key", "{schema}.{table}.{event_type}"};
  EXPECT_EQ(unmarked(deliver(replay + tables)), messages);
  EXPECT_EQ(unmarked(deliver(replay + Strings{"--table", "bare"})), (Messages{messages[2], messages[4]}));
  EXPECT_EQ(numbers(deliver(replay + tables + Strings{"--match", "schema=tenant_a", "--match", "schema=billing"})),
            (Numbers{1, 2, 6}));
  EXPECT_TRUE(exits(2, command(replay + Strings{"--table", "tenant_a.other"}), {"selects none"}));
  EXPECT_TRUE(exits(2, command(Strings{"run", "--drain"} + kTenants), {"also serves table", "--table bare"}));
}

TEST_P(ManyTables, ASectionGivesATableItsOwnColumnsAndRouting) {
  sql("CREATE TABLE ledger (entry int PRIMARY KEY, kind text, document text, schema text DEFAULT 'own')");
  const std::string general =
      "routing_key = '{schema}.{event_type}'\nheader.shop = 'one'\nheader.tier = 'free'\n"
      "[[outbox]]\ntable = 'tenant_b.outbox'\nheader.tier = 'gold'\n"
      "[[outbox]]\ntable = 'tenant_*.outbox'\n[[outbox]]\ntable = 'ledger'\n";
  EXPECT_TRUE(exits(2, command({"init", "--config", dir_.write("bad.toml", general)}),
                    {"table public.ledger", "payload", "[[outbox]]"}));
  EXPECT_EQ(slots(), Strings{});
  const Strings config = {
      "--config",
      dir_.write("relay.toml", general + "exchange = 'money'\n"
                                         "column = {id = 'entry', event_type = 'kind', payload = 'document'}")};
  init(config + Strings{"--queue", "both=#"});
  sql(into_tenant("a", 1) + into_tenant("b", 2) + "INSERT INTO ledger VALUES (7, 'booked', '3')");
  EXPECT_TRUE(exits(0, command(Strings{"check"} + config), {"\"money\" exists", "payload=document"}));
  EXPECT_EQ(numbers(drain(config)), range(1, 2));
  const Messages messages = take(3, "both");
  EXPECT_EQ(messages[0].routing_key + " " + messages[0].headers.at("tier").text, "tenant_a.placed free");
  EXPECT_EQ(messages[1].headers.at("tier").text + " " + messages[1].headers.at("shop").text, "gold one");
  EXPECT_EQ(messages[2].exchange + " " + messages[2].routing_key + " " + messages[2].id(),
            "money own.booked public.ledger:7");
  EXPECT_EQ(ids(deliver(Strings{"backfill", "--all", "--table", "tenant_b.outbox"} + config)),
            Strings{"tenant_b.outbox:1"});
}

TEST_P(ManyTables, BackfillTailAndCleanUpWorkForEachTable) {
  sql(into_tenant("a", 1) + into_tenant("b", 2));
  EXPECT_TRUE(exits(0, command(Strings{"backfill", "--all", "--dry-run"} + kTenants),
                    {"tenant_a.outbox:1", "tenant_b.outbox:1"}));
  init(kTenants);
  EXPECT_EQ(ids(deliver(Strings{"backfill", "--where", "dispatched_at IS NULL", "--take-over"} + kTenants + kMark)),
            (Strings{"tenant_a.outbox:1", "tenant_b.outbox:1"}));
  EXPECT_EQ(left_in("b", "dispatched_at IS NOT NULL"), Strings{"2"});

  Process& tail = spawn({"tail", "--table", "tenant_b.outbox"});
  tail.wait_for_log("printing the events");
  start(kTenants + kMark + kFrequentChecks + Strings{"--retain", "0s"});
  sql(into_tenant("a", 3) + into_tenant("b", 4));
  EXPECT_EQ(numbers(take(2)), range(3, 4));
  wait_until("tail prints", [&] { return !tail.out().empty(); });
  EXPECT_EQ(json_at(lines(tail.stop().out).at(0), "/message_id"), "tenant_b.outbox:2");
  sql.wait_until("NOT EXISTS (SELECT FROM tenant_a.outbox) AND NOT EXISTS (SELECT FROM tenant_b.outbox)");
}

TEST_P(ManyTables, AParkedEventKeepsItsTableAndItsId) {
  sql("CREATE TABLE bare (type text, payload text)");
  const Strings tables = kTenants + Strings{"--table", "bare"};
  init(tables);
  sql(into_tenant("a", 1) + into_tenant("b", 2) + "INSERT INTO bare VALUES ('x', '3')");
  const Messages expected = unmarked(deliver(Strings{"replay", "--from-lsn", "earliest"} + tables));
  broker.api("DELETE", "bindings/" + name + "/e/outbox/q/" + kQueue + "/%2523");
  EXPECT_EQ(drain(tables + kParkUnroutable), Messages{});
  EXPECT_EQ(lines(command({"parked", "list"}).out).size(), 3U);
  EXPECT_EQ(lines(command({"parked", "list", "--match", "schema=tenant_a"}).out).size(), 1U);

  declare_queue(kQueue, "#");
  EXPECT_EQ(deliver({"parked", "retry", "--all", "--table", "tenant_b.outbox", "--after-confirm", "delete"}),
            Messages{expected[1]});
  EXPECT_EQ(left_in("a"), Strings{"1"});
  EXPECT_EQ(left_in("b"), Strings{});
  sql("DROP SCHEMA tenant_a CASCADE");
  EXPECT_EQ(deliver({"parked", "retry", "--all"}), (Messages{expected[0], expected[2]}));
}

TEST_P(ManyTables, OneTenantsDeferredKeyDoesNotHoldTheSameKeyOfAnother) {
  init(kTenants);
  broker.api("DELETE", "bindings/" + name + "/e/outbox/q/" + kQueue + "/%2523");
  declare_queue(kQueue, "tenant_b");
  start(kTenants + shell_words("--routing-key {schema} --strict-order --on-unroutable defer --after-confirm delete"));
  sql(into_tenant("a", 1) + into_tenant("b", 2) + into_tenant("a", 3));
  EXPECT_EQ(numbers(take(1)), Numbers{2});
  wait_until_confirmed();
  EXPECT_EQ(left_in("a"), (Strings{"1", "3"}));
  declare_queue(kQueue, "tenant_a");
  EXPECT_EQ(ids(take(2)), (Strings{"tenant_a.outbox:1", "tenant_a.outbox:2"}));
  sql.wait_until("NOT EXISTS (SELECT FROM tenant_a.outbox)");
}

TEST_P(ManyTables, ThePrintedScriptSetsUpTheSameSlotForARoleWithFewRights) {
  sql("CREATE TABLE own (message_id uuid PRIMARY KEY, type text, payload text)");
  const Strings flags = kTenants + Strings{"--table", "own", "--after-confirm", "delete"};
  postgres_url = postgres.url(name, {create_role("LOGIN")});
  const std::string script =
      dir_.write("init.sql", command(Strings{"init", "--print-sql", "--plugin", plugin} + flags).out);
  const auto apply = [&] {
    return Process({Postgres::program("psql"), "-X", "-v", "ON_ERROR_STOP=1", "-f", script, postgres.url(name)}).wait();
  };
  ASSERT_TRUE(exits(0, apply()));
  create_tenant(*this, "c");
  sql(into_tenant("c", 0));
  ASSERT_TRUE(exits(0, apply(), {"tenant_c.outbox took rows before it joined"}));
  ASSERT_TRUE(exits(0, command({"init", "--only", "amqp"})));
  declare_queue(kQueue, "#");
  const std::string uuid = "00000000-0000-4000-8000-000000000002";
  sql(into_tenant("c", 1) + "INSERT INTO own VALUES ('" + uuid + "', 'x', '2')");
  EXPECT_EQ(ids(drain(flags)), (Strings{"tenant_c.outbox:2", uuid}));
  EXPECT_EQ(left_in("c"), Strings{"0"});
}

TEST_P(ManyTables, StatusAndTeardownNeedNoTables) {
  init(kTenants);
  sql(into_tenant("b", 1));
  EXPECT_EQ(status("plugin"), plugin);
  EXPECT_TRUE(exits(1, command({"teardown", "--yes"}), {"undelivered events"}));
  drain(kTenants);
  EXPECT_TRUE(exits(0, command({"teardown", "--yes"})));
  EXPECT_EQ(slots(), Strings{});
  EXPECT_TRUE(sql.holds("to_regnamespace('outbox_relay') IS NULL"));
}

TEST_P(ManyTables, AMajorUpgradeThatDropsTheSlotsKeepsTheIds) {
  init(kTenants);
  sql(into_tenant("a", 1));
  drain(kTenants);
  ASSERT_TRUE(exits(0, command(Strings{"prepare-upgrade", "--drop-slots"} + kTenants), {"--table 'tenant_*.outbox'"}));
  sql(into_tenant("b", 2));
  EXPECT_TRUE(exits(3, command(Strings{"init"} + kTenants), {"gained 1 rows"}));
  init(kTenants + Strings{"--accept-gap"});
  sql(into_tenant("a", 3));
  EXPECT_EQ(ids(drain(kTenants)), Strings{"tenant_a.outbox:2"});
}

TEST_P(ManyTables, ARestoredDumpKeepsTheIds) {
  init(kTenants);
  sql("DROP SCHEMA tenant_a CASCADE");
  create_tenant(*this, "a");
  init(kTenants);
  const Outcome dump = Process({Postgres::program("pg_dump"), "--clean", "--if-exists", postgres.url(name)}).wait();
  ASSERT_TRUE(exits(0, dump));
  for (const std::string& each : slots()) drop_slot(each);
  ASSERT_TRUE(exits(0, Process({Postgres::program("psql"), "-X", "-v", "ON_ERROR_STOP=1", "-f",
                                dir_.write("dump.sql", dump.out), postgres.url(name)})
                           .wait()));
  EXPECT_TRUE(exits(3, command(Strings{"init"} + kTenants)));
  init(kTenants + Strings{"--accept-gap"});
  sql(into_tenant("a", 1) + into_tenant("b", 2));
  EXPECT_EQ(ids(drain(kTenants)), (Strings{"tenant_a.outbox#3:1", "tenant_b.outbox:1"}));
}

class OtherOutboxes : public CheckTest {
 protected:
  OtherOutboxes() : CheckTest({}, "pgoutput") {}
};

TEST_F(OtherOutboxes, InThePublicationAreWarnedOfUntilSomeSlotServesThem) {
  init();
  sql("CREATE TABLE orders (id int, data text); CREATE TABLE billing_events (type text, payload text); "
      "ALTER PUBLICATION " +
      name + " ADD TABLE orders");
  expect_ok("other_outboxes");
  sql("ALTER PUBLICATION " + name + " ADD TABLE billing_events");
  expect_finding(0, "other_outboxes", {"public.billing_events", "--table public.billing_events"});
  EXPECT_TRUE(exits(0, command({"run", "--drain"}), {"looks like an outbox"}));
  const Strings both = {"--table", "outbox", "--table", "billing_events"};
  init(both);
  expect_ok("other_outboxes", both);
}

}  // namespace
}  // namespace outbox::test
