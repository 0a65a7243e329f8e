// What an audit needs and waits for, and that one which cannot run is never taken for a pass.
#include "tests/support/fixture.h"
#include "tests/support/tenants.h"

namespace outbox::test {
namespace {

class NoFreeSlot : public PrivatePostgresTest {};
FOR_EACH_PLUGIN(NoFreeSlot);

TEST_P(NoFreeSlot, AnAuditThatHasToWaitHoldsUpTheSlotButNotDelivery) {
  init();
  create_role("");
  sql((plugin == "wal2json" ? "ALTER TABLE outbox" : "ALTER PUBLICATION " + slot) + " OWNER TO " + name);
  sql("SELECT pg_create_physical_replication_slot('spare_' || n) FROM generate_series(3, "
      "current_setting('max_replication_slots')::int) n");
  insert();
  EXPECT_TRUE(exits(1, command({"run", "--drain", "--timeout", "1s"}), {"max_replication_slots"}));
  Process& relay = start();
  const std::uint64_t commit = parse_lsn(take(1).at(0).lsn());
  relay.wait_for_log("cannot record the position");
  EXPECT_LE(confirmed_lsn(), commit);
  drop_slot("spare_3");
  wait_until_confirmed();
}

class Audit : public RelayTest {};
FOR_EACH_PLUGIN(Audit);

TEST_P(Audit, NeedsNoTemporaryFile) {
  init();
  create_role("");
  sql("ALTER DATABASE " + name + " SET temp_file_limit = 0");
  sql((plugin == "wal2json" ? "ALTER TABLE outbox" : "ALTER PUBLICATION " + slot) + " OWNER TO " + name);
  sql("CREATE TABLE gone AS SELECT repeat('x', 900) AS filler FROM generate_series(1, 15000); COMMIT; DROP TABLE gone");
  insert();
  const std::uint64_t commit = parse_lsn(drain().at(0).lsn());
  EXPECT_GT(confirmed_lsn(), commit);
}

TEST_P(Audit, ADrainFailsIfItHasToWaitForAWriterTooLong) {
  init();
  create_role("");
  Sql writer(postgres_url);
  writer("BEGIN; " + kInsertEvents + "VALUES ('order', 1, 'placed', '2')");
  sql(plugin == "wal2json" ? "GRANT USAGE ON SCHEMA public TO " + name
                           : "ALTER PUBLICATION " + slot + " OWNER TO " + name);
  insert();
  EXPECT_TRUE(exits(1, command({"run", "--drain", "--timeout", "3s"}), {"gave up"}));
  writer("COMMIT");
  EXPECT_EQ(numbers(drain()).back(), 2);
}

TEST_P(Audit, ThatIsSlowOutlastsTheTimeoutOfADrain) {
  init();
  create_role("");
  sql((plugin == "wal2json" ? "ALTER TABLE outbox" : "ALTER PUBLICATION " + slot) + " OWNER TO " + name);
  insert();
  // Copying the slot is the audit's first step.
  sql("ALTER FUNCTION pg_copy_logical_replication_slot(name, name, boolean, name) RENAME TO copy_at_once;"
      "CREATE FUNCTION pg_catalog.pg_copy_logical_replication_slot(name, name, boolean, name) RETURNS record LANGUAGE "
      "sql "
      "AS 'SELECT pg_sleep(3); SELECT copy_at_once($1, $2, $3, $4)'");
  const std::uint64_t commit = parse_lsn(drain({"--timeout", "8s"}).at(0).lsn());
  EXPECT_GT(confirmed_lsn(), commit);
}

TEST_P(Audit, FindsRowsThatWereHiddenBeforeThePayloadWasRenamed) {
  init();
  sql(plugin == "wal2json" ? "ALTER TABLE outbox RENAME TO x"
                           : "ALTER PUBLICATION " + slot + " SET (publish = 'update'); ALTER TABLE outbox RENAME TO x");
  sql("INSERT INTO x VALUES (DEFAULT, 'a', 'b', 'c'); ALTER TABLE x RENAME TO outbox");
  if (plugin == "pgoutput") sql("ALTER PUBLICATION " + slot + " SET (publish = 'insert')");
  sql("ALTER TABLE outbox RENAME payload TO body");
  EXPECT_TRUE(exits(3, command({"run", "--drain"}), {"for a time"}));
}

// Half a gigabyte is too much as text.
class SlowAudit : public PrivatePostgresTest {};
FOR_EACH_PLUGIN(SlowAudit);

TEST_P(SlowAudit, AHugeRowOfAnotherTableIsPassedOrIsAGapThatCanBeAccepted) {
  init();
  sql("CREATE TABLE blobs AS SELECT convert_to(repeat('x', 550000000), 'UTF8') AS content");
  sql(plugin == "wal2json" ? "GRANT USAGE ON TYPE outbox TO pg_monitor"
                           : "ALTER PUBLICATION " + slot + " SET (publish = 'insert, truncate')");
  insert();
  if (plugin == "pgoutput") {
    EXPECT_TRUE(exits(3, command({"run", "--drain"}), {"cannot decode a row"}));
    init({"--accept-gap"});
  }
  EXPECT_EQ(numbers(drain()), Numbers{1});
}

class TenantAudit : public testing::WithParamInterface<std::string>, public SandboxTest {
 protected:
  TenantAudit() : SandboxTest({}, "pgoutput") {}
};
INSTANTIATE_TEST_SUITE_P(
    , TenantAudit,
    testing::Values("ALTER SCHEMA tenant_a RENAME TO tenant_z", "DROP SCHEMA tenant_a CASCADE",
                    "ALTER TABLE tenant_a.outbox RENAME TO old; CREATE TABLE tenant_a.outbox (LIKE tenant_a.old)"));

TEST_P(TenantAudit, FindsAnUnpublishedRowWhateverBecomesOfItsTablesName) {
  for (const std::string tenant : {"a", "b"}) create_tenant(*this, tenant);
  init(kTenants);
  sql("ALTER PUBLICATION " + slot + " SET (publish = 'update')");
  sql(into_tenant("a", 1));
  sql("ALTER PUBLICATION " + slot + " SET (publish = 'insert')");
  sql(GetParam());
  EXPECT_TRUE(exits(3, command(Strings{"run", "--drain"} + kTenants), {"left out"}));
}

TEST_P(Audit, TenantsThatSwapNamesForATimeMixUpNoIds) {
  for (const std::string tenant : {"a", "b"}) create_tenant(*this, tenant);
  init(kTenants);
  const std::string swap =
      "ALTER SCHEMA tenant_a RENAME TO x; ALTER SCHEMA tenant_b RENAME TO tenant_a; ALTER SCHEMA x RENAME TO tenant_b;";
  sql(swap + into_tenant("a", 1) + swap);
  EXPECT_EQ(command(Strings{"run", "--drain"} + kTenants).status, plugin == "wal2json" ? 3 : 0);
  EXPECT_EQ(ids(take_all()), plugin == "wal2json" ? Strings{} : Strings{"tenant_b.outbox:1"});
}

class InvisibleCommit : public PrivatePostgresTest {
 protected:
  void wait_for_standby(const std::string& standby) {
    sql("ALTER SYSTEM SET synchronous_standby_names = '" + standby + "'");
    sql("SELECT pg_reload_conf()");
  }
};
FOR_EACH_PLUGIN(InvisibleCommit);

// While a commit waits for a synchronous standby, the stream has it and the catalog does not.
TEST_P(InvisibleCommit, KeepsTheSlotBackUntilItCanBeAudited) {
  init();
  sql("SET synchronous_commit = local; CREATE TABLE noise (filler text)");
  wait_for_standby("absent");
  postgres.stop();
  postgres.start();
  sql("SET synchronous_commit = local");
  Process& relay = start({"--check-interval", "1h"});
  const std::string change =
      plugin == "wal2json" ? "ALTER TABLE outbox RENAME TO x; INSERT INTO x VALUES (DEFAULT, 'a', 'b', 'c'); ALTER "
                             "TABLE x RENAME TO outbox"
                           : "ALTER PUBLICATION " + slot +
                                 " SET (publish = 'update'); INSERT INTO outbox VALUES (DEFAULT, 'a', 'b', 'c');" +
                                 "ALTER PUBLICATION " + slot + " SET (publish = 'insert')";
  Process migration({Postgres::program("psql"), "-X", "-c", change, postgres_url});
  sql.wait_until("EXISTS (SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep')");
  write_wal(1);
  relay.wait_for_log("has not ended");
  wait_for_standby("");
  EXPECT_TRUE(exits(3, relay.wait(), {"for a time"}));
}

class Since15OpenTransaction : public SandboxTest {
 protected:
  Since15OpenTransaction() : SandboxTest({}, "pgoutput") {}
};

// Its row is not in the WAL that can be decoded until it commits, long after the change was undone.
TEST_F(Since15OpenTransaction, IsWaitedForBeforeAChangeIsTakenForHarmless) {
  sql("CREATE TABLE outbox (aggregate_type text, aggregate_id text, event_type text, payload jsonb) PARTITION BY LIST "
      "(event_type);"
      "CREATE TABLE part PARTITION OF outbox DEFAULT");
  init();
  // A time mark between the changes would make pgoutput load the mended publication, and send the row after all.
  Process& relay = start({"--history", "0"});
  wait_until_confirmed();
  Sql application(postgres_url);
  sql("ALTER PUBLICATION " + slot + " SET (publish = 'update')");
  application("BEGIN; INSERT INTO part VALUES ('order', 1, 'placed', '100')");
  sql("ALTER PUBLICATION " + slot + " SET (publish = 'insert')");
  insert();
  // pgoutput would otherwise still know the table as published from that row, and send the other after all.
  sql("ALTER PUBLICATION " + slot + " SET (publish = 'insert')");
  wait_until("the relay waits for the writer, or has seen the change in force", [&] {
    return !relay.running() ||
           sql.holds(
               "EXISTS (SELECT FROM pg_stat_activity WHERE datname = current_database() "
               "AND application_name LIKE 'outbox-relay/%' AND query LIKE '%virtualtransaction = ANY%')");
  });
  application("COMMIT");
  EXPECT_TRUE(exits(3, relay.wait(), {slot}));
}

}  // namespace
}  // namespace outbox::test
