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
    wait_until(check + " is ok", [&] { return json_at(find(check), "/status") == "ok"; }, 20s);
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
  sql.wait_until("NOT EXISTS (SELECT FROM pg_stat_activity WHERE application_name = 'outbox-relay')");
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
  expect_refusal(3, "slot", {"invalidated", "--accept-gap"});
}

TEST_F(CheckServer, ReplicasAndRunLogsTheSameWarnings) {
  init();
  drop_slot(history_slot());
  sql("SELECT pg_create_physical_replication_slot('replica')");
  sql("ALTER SYSTEM SET synchronous_commit = local");
  restart_with("synchronous_standby_names = 'FIRST 1 (replica, \"outbox-relay\")'");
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

}  // namespace
}  // namespace outbox::test
