// Several slots and databases, and what an operator who looks after many is told.
#include "tests/support/check_fixture.h"
#include "tests/support/monitor.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

class Fleet : public CheckTest {
 protected:
  using CheckTest::CheckTest;
};

class FleetOnItsOwnServer : public Fleet {
 protected:
  FleetOnItsOwnServer() : Fleet({.postgres = Tenancy::kPrivate}) {}

  // By slot.
  std::map<std::string, std::string> summaries(int status) {
    const Outcome outcome = command({"status", "--all", "--json"});
    EXPECT_TRUE(exits(status, outcome));
    std::map<std::string, std::string> all;
    for (const std::string& item : json_items(outcome.out, "")) all[json_at(item, "/slot")] = item;
    return all;
  }
};

TEST_F(FleetOnItsOwnServer, StatusHasALineForEachRelaySlotInEveryDatabase) {
  EXPECT_TRUE(exits(0, command({"status", "--all"}), {"no relay slot"}));
  init_for_placed_only(*this);
  insert(2, "paid");
  start();
  wait_until_deferred(*this, 2);
  sql("SELECT pg_create_logical_replication_slot('debezium', 'pgoutput')");
  sql(R"(CREATE DATABASE "a=b c")");
  postgres_url = postgres.url("a%3Db%20c");
  for (const char* other : {"idle", "lost"}) {
    slot = other;
    ASSERT_TRUE(exits(0, command({"init", "--only", "postgres"})));
  }
  postgres_url = postgres.url("postgres");

  auto all = summaries(0);
  ASSERT_EQ(all.size(), 3);
  EXPECT_EQ(json_at(all[name], "/deferred_messages"), "2");
  EXPECT_TRUE(mentions(json_at(all[name], "/holder"), {"outbox-relay/" + name}));
  EXPECT_EQ(json_at(all["idle"], "/database"), "a=b c");
  EXPECT_EQ(json_at(all["idle"], "/active"), "false");
  EXPECT_GT(std::stoi(json_at(all["idle"], "/retained_bytes")), 0);

  Sql{postgres.url("a%3Db%20c")}("SELECT pg_drop_replication_slot('lost')");
  EXPECT_TRUE(mentions(json_at(summaries(3)["lost"], "/problem"), {"is gone"}));
  const Strings table = lines(command({"status", "--all"}).out);
  ASSERT_EQ(table.size(), 4);
  EXPECT_TRUE(mentions(table[1], {"idle", "nobody"}));
  EXPECT_TRUE(mentions(table[3], {name, "2 deferred"}));

  sql(R"(REVOKE CONNECT ON DATABASE "a=b c" FROM PUBLIC)");
  postgres_url = postgres.url(name, {.login = create_role("LOGIN")});
  all = summaries(0);
  EXPECT_EQ(json_at(all["idle"], "/deferred_messages"), "null");
  EXPECT_TRUE(mentions(json_at(all["idle"], "/problem"), {"permission denied"}));
  EXPECT_EQ(json_at(all[name], "/deferred_messages"), "2");
}

TEST_F(Fleet, EveryMetricSaysWhatItIsForEvenBeforeThereIsASlot) {
  const Monitor monitor;
  spawn(Strings{"run", "--on-fatal", "wait"} + monitor.flags()).wait_for_log("does not exist");
  const std::string labels = "{slot=\"" + slot + "\",database=\"" + name +
                             "\",database_host=\"127.0.0.1:" + std::to_string(postgres.port()) + "\"";
  for (const bool is_set_up : {false, true}) {
    if (is_set_up) init();
    is_set_up ? monitor.wait_for("parked_messages", 0) : monitor.wait_for_state("failed");
    for (const std::string& line : lines(monitor.get("/metrics").body))
      EXPECT_TRUE(line.starts_with('#') || mentions(line, {labels})) << line;
  }
}

TEST_F(Fleet, CheckReportsEventsThatWaitWithNoReader) {
  init();
  write_wal(1);
  expect_ok("stream", {"--timeout", "1s"});
  insert();
  sql.wait_until("(SELECT created_at < now() - interval '2s' FROM outbox)");
  expect_finding(1, "stream", {"have waited since", "no relay reads"}, {"--timeout", "1s"});
  start();
  expect_ok("stream");
}

TEST_F(Fleet, AForgottenSlotIsNamedAndInitIsNotAdvised) {
  init();
  slot += "_typo";
  for (const bool is_in_another_database : {false, true}) {
    if (is_in_another_database)
      Sql{postgres.url("postgres")}("SELECT pg_create_logical_replication_slot('" + slot + "', 'pgoutput')");
    for (const char* verb : {"run", "status", "replay --from-lsn earliest", "backfill --all", "tail", "parked list",
                             "find 1", "check", "teardown", "prepare-upgrade"}) {
      const Outcome outcome = command(shell_words(verb));
      EXPECT_TRUE(mentions(outcome.out + outcome.err, {"has relay slot " + name, "give --slot " + name})) << verb;
      EXPECT_FALSE(mentions(outcome.out + outcome.err, {"outbox-relay init"})) << verb;
    }
  }
  Sql{postgres.url("postgres")}("SELECT pg_drop_replication_slot('" + slot + "')");
  EXPECT_TRUE(exits(0, command({"init", "--dry-run"}), {"has relay slot " + name}));
}

TEST_F(Fleet, TheGravestErrorsAreShort) {
  const Strings settings = {"OUTBOX_RELAY_POSTGRES=" + postgres_url, "OUTBOX_RELAY_AMQP=" + amqp_url,
                            "OUTBOX_RELAY_SLOT=" + slot};
  const auto expect_short = [&](const std::string& verb, const std::string& cause) {
    const Outcome outcome = Process(Strings{relay_binary()} + shell_words(verb), settings).wait();
    EXPECT_TRUE(exits(3, outcome, {cause}));
    EXPECT_LE(after_last("error   ", outcome.err).size(), 300) << outcome.err;
  };
  expect_short("run", "does not exist");
  init();
  expect_short("replay --since 1d", "history reaches");
  insert();
  sql(slot_query("pg_replication_slot_advance(slot_name, pg_current_wal_lsn())"));
  expect_short("run", "was moved");
  drop_slot(slot);
  expect_short("run", "is gone");
}

}  // namespace
}  // namespace outbox::test
