#include "tests/support/check_fixture.h"

namespace outbox::test {
namespace {

// The findings that are about the whole server.
class CheckServer : public CheckTest {
 protected:
  CheckServer() : CheckTest({.postgres = Tenancy::kPrivate}) {}

  void restart_with(const std::string& setting) { apply("ALTER SYSTEM SET " + setting + ", and restart PostgreSQL"); }

  // A reload reaches new sessions a moment after it is asked for.
  void wait_until_ok(const std::string& check) {
    wait_until(check + " is ok", [&] { return json_at(find(check), "/status") == "ok"; });
  }

  // Every write to a table or a catalog takes a transaction id.
  Strings state_of_both_servers() {
    return sql("SELECT s::text FROM pg_replication_slots s ORDER BY 1") +
           Strings{sql.value("SELECT pg_snapshot_xmax(pg_current_snapshot())"), std::to_string(depth()),
                   broker.api("GET", "definitions/" + name)};
  }
};

TEST_F(CheckServer, ChangesNothing) {
  restart_with("autovacuum = off");
  init();
  insert(3);
  const Strings before = state_of_both_servers();
  EXPECT_TRUE(exits(0, command({"check", "--after-confirm", "delete", "--on-invalid", "park"})));
  EXPECT_EQ(command({"check", "--exchange", "absent", "--table", "absent"}).status, 2);
  sql.wait_until("NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name LIKE 'outbox-relay/%')");
  EXPECT_EQ(state_of_both_servers(), before);
  EXPECT_EQ(numbers(drain()), range(1, 3));
}

TEST_F(CheckServer, WalLevel) {
  restart_with("wal_level = replica");
  apply(expect_refusal(2, "wal_level", {"replica"}));
  init();
  expect_ok("wal_level");
}

TEST_F(CheckServer, FreeSlotsAndSenders) {
  init();
  restart_with("max_replication_slots = 2");
  apply(expect_finding(0, "free_slots", {"max_replication_slots"}));
  expect_ok("free_slots");
  restart_with("max_wal_senders = 0");
  expect_finding(1, "replication", {"max_wal_senders"});
  apply(json_at(find("free_slots"), "/fix"));
  expect_ok("replication");
}

TEST_F(CheckServer, RetentionAndAnInvalidatedSlot) {
  init();
  apply(expect_finding(0, "retention", {"unlimited"}));
  wait_until_ok("retention");
  expect_finding(0, "history", {"max_slot_wal_keep_size", "--history"}, {"--history", "100GB"});

  restart_with("max_slot_wal_keep_size = '1MB'");
  wait_until("the slot is invalidated", [&] {
    sql("SELECT pg_logical_emit_message(true, 'noise', ''), pg_switch_wal()");
    sql("CHECKPOINT");
    return sql.holds(slot_query("wal_status = 'lost'"));
  });
  expect_refusal(3, "slot", {"invalidated", "wal_removed", "--accept-gap"});
}

TEST_F(CheckServer, ReplicasAndRunLogsTheSameWarnings) {
  init({"--failover=false"});
  drop_slot(history_slot());
  sql("SELECT pg_create_physical_replication_slot('replica')");
  sql("ALTER SYSTEM SET synchronous_commit = local");
  restart_with("synchronous_standby_names = 'FIRST 1 (replica, \"outbox-relay/" + slot + "\")'");
  expect_finding(0, "failover", {"replica", "--failover"});
  expect_finding(0, "synchronous_standby", {"synchronous_standby_names"});

  Process& relay = start();
  int warnings = 0;
  for (const std::string& finding : json_items(report.out, "/findings")) {
    if (json_at(finding, "/status") != "warning") continue;
    ++warnings;
    relay.wait_for_log(json_at(finding, "/cause") + "; " + json_at(finding, "/fix"));
  }
  EXPECT_EQ(warnings, 4) << report.out;
  EXPECT_TRUE(exits(0, relay.stop()));

  restart_with("synchronous_standby_names = '*'");
  expect_finding(0, "synchronous_standby", {"synchronous_standby_names"});
  apply("ALTER SYSTEM SET synchronous_standby_names = 'replica'; SELECT pg_reload_conf()");
  wait_until_ok("synchronous_standby");
}

TEST_F(CheckServer, AManagedServiceGetsAdviceThatCanWorkThere) {
  init();
  sql("CREATE ROLE rds_superuser; CREATE ROLE rds_replication");
  const std::string fix = expect_finding(0, "retention", {"max_slot_wal_keep_size = '20GB'", "cannot mend"});
  EXPECT_FALSE(mentions(fix, {"ALTER SYSTEM"}));
  sql("CREATE ROLE azure_pg_admin");
  expect_finding(0, "retention", {"Azure does not let you"});
  postgres_url = postgres.url(name, {.login = create_role("LOGIN")});
  EXPECT_EQ(expect_finding(2, "replication", {}), "GRANT rds_replication TO " + name);
}

TEST_F(CheckServer, ThePrintedSqlRunsToItsEndWithoutASuperuser) {
  const std::string owner = postgres.url(name, {.login = create_role("LOGIN REPLICATION CREATEROLE")});
  sql("ALTER DATABASE " + name + " OWNER TO " + name + "; CREATE ROLE relay LOGIN");
  const TempDir dir;
  postgres_url = "user=relay";
  const std::string script = dir.write("init.sql", command({"init", "--print-sql"}).out);
  const Strings psql = {Postgres::program("psql"), "-X", "-vON_ERROR_STOP=1", "-f", script, owner};
  EXPECT_TRUE(exits(0, Process(psql).wait(), {"relay may not replicate yet"}));
  EXPECT_TRUE(sql.holds("has_table_privilege('relay', 'outbox', 'SELECT')"));

  sql("CREATE ROLE rds_replication; GRANT rds_replication TO " + name + " WITH ADMIN OPTION");
  EXPECT_TRUE(exits(0, Process(psql).wait()));
  EXPECT_TRUE(sql.holds("pg_has_role('relay', 'rds_replication', 'MEMBER')"));
  postgres_url = owner;
  ASSERT_TRUE(exits(0, command({"init", "--only", "amqp", "--queue", std::string(kQueue) + "=#"})));
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{1});
}

class Since18Server : public CheckServer {};

TEST_F(Since18Server, TheIdleTimeoutIsWarnedOfAndNamedAsTheReason) {
  init();
  expect_ok("idle_timeout");
  restart_with("idle_replication_slot_timeout = '1s'");
  const std::string fix = expect_finding(0, "idle_timeout", {"idle_replication_slot_timeout", "history"});
  wait_until("the slots are invalidated", [&] {
    sql("CHECKPOINT");
    return sql.holds("SELECT bool_and(wal_status = 'lost') FROM pg_replication_slots");
  });
  for (const char* verb : {"run", "status", "init"})
    EXPECT_TRUE(exits(3, command({verb}), {"idle_timeout", "idle_replication_slot_timeout"})) << verb;
  apply(fix);
  wait_until_ok("idle_timeout");
}

TEST_F(Since18Server, AVirtualColumnIsRefusedAndAStoredOneServes) {
  sql("CREATE TABLE outbox (n int, event_type text, payload text GENERATED ALWAYS AS (n::text))");
  for (const Strings& flags : {Strings{}, {"--plugin", "wal2json"}, {"--plugin", "pgoutput"}})
    EXPECT_TRUE(exits(2, command(Strings{"init"} + flags), {"payload", "virtual", "STORED"}));
  EXPECT_EQ(slots(), Strings{});
  sql("ALTER TABLE outbox DROP payload, ADD payload text GENERATED ALWAYS AS (n::text) STORED;"
      "CREATE PUBLICATION " +
      slot + " FOR TABLE outbox WITH (publish = 'insert', publish_generated_columns = stored)");
  init();
  Process& relay = start(kFrequentChecks);
  sql("INSERT INTO outbox VALUES (1, 'placed')");
  EXPECT_EQ(numbers(take(1)), Numbers{1});
  sql("ALTER TABLE outbox DROP payload, ADD payload text GENERATED ALWAYS AS (n::text); INSERT INTO outbox VALUES (2, "
      "'placed')");
  EXPECT_TRUE(exits(3, relay.wait()));
  EXPECT_EQ(depth(), 0U);
}

}  // namespace
}  // namespace outbox::test
