#include <csignal>

#include "tests/support/fixture.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

const Strings kDelete = {"--after-confirm", "delete"};

class Cleanup : public RelayTest {};
FOR_ONE_PLUGIN(Cleanup);

TEST_P(Cleanup, DeletesInBatches) {
  init();
  sql("CREATE SEQUENCE statements;"
      "CREATE FUNCTION tally() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM nextval(''public.statements''); "
      "RETURN NULL; END';"
      "CREATE TRIGGER tally AFTER DELETE ON outbox EXECUTE FUNCTION tally()");
  insert(3000);
  EXPECT_EQ(numbers(drain(kDelete)), range(1, 3000));
  EXPECT_EQ(rows(), Numbers{});
  EXPECT_LT(sql.number("SELECT last_value FROM statements WHERE is_called"), 300);
}

TEST_P(Cleanup, MarksATimestampOrABoolean) {
  init();
  sql("ALTER TABLE outbox ADD sent boolean NOT NULL DEFAULT false");
  insert(2);
  EXPECT_EQ(numbers(drain(kMark)), range(1, 2));
  insert(2);
  EXPECT_EQ(numbers(drain(kMark + Strings{"--column", "dispatched_at=sent"})), range(3, 4));
  EXPECT_EQ(rows("dispatched_at BETWEEN created_at AND now()"), range(1, 2));
  EXPECT_EQ(rows("sent"), range(3, 4));
  EXPECT_EQ(drain(), Messages{});
}

TEST_P(Cleanup, TouchesNoUnconfirmedRowAndFinishesAfterAKill) {
  init();
  require_frequent_reports();
  Proxy proxy(broker.port());
  amqp_url = broker.url(name, {.port = proxy.port()});
  Process& relay = start(kDelete);
  proxy.freeze();
  insert();
  wait_until_reported();
  EXPECT_EQ(rows(), Numbers{1});
  // This lock keeps the relay from deleting the row once it is confirmed.
  Sql blocker(postgres_url);
  blocker("BEGIN; SELECT id FROM outbox FOR UPDATE");
  proxy.thaw();
  const std::string lsn = take(1)[0].lsn();
  const std::string blocked = "FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
  sql.wait_until("SELECT count(*) > 0 " + blocked);
  wait_until_reported();
  relay.signal(SIGKILL);
  sql("SELECT pg_terminate_backend(pid, 30000) " + blocked);
  blocker("ROLLBACK");
  EXPECT_LE(confirmed_lsn(), parse_lsn(lsn));
  ASSERT_EQ(rows(), Numbers{1});
  EXPECT_EQ(numbers(drain(kDelete)), Numbers{1});
  EXPECT_EQ(rows(), Numbers{});
}

class SynchronousStandby : public PrivatePostgresTest {};
FOR_EACH_PLUGIN(SynchronousStandby);

TEST_P(SynchronousStandby, ARowThatWasNotYetVisibleIsStillCleaned) {
  init();
  const auto await_standbys = [&](const std::string& names) {
    sql("ALTER SYSTEM SET synchronous_standby_names = '" + names + "'");
    sql("SELECT pg_reload_conf()");
    sql.wait_until("current_setting('synchronous_standby_names') = '" + names + "'");
    sql("CHECKPOINT");  // The checkpointer is the process that applies the setting.
  };
  sql("ALTER DATABASE " + name + " SET synchronous_commit = local");
  Process& relay = start(kDelete);
  await_standbys("absent");
  Process application({Postgres::program("psql"), "-X", postgres_url, "-c", "SET synchronous_commit = on", "-c",
                       kInsertEvents + "VALUES ('order', 1, 'placed', '1')"});
  EXPECT_EQ(numbers(take(1)), Numbers{1});
  relay.wait_for_log("not visible");
  ASSERT_TRUE(application.running());
  await_standbys("");
  ASSERT_TRUE(exits(0, application.wait()));
  wait_until_confirmed();
  EXPECT_EQ(rows(), Numbers{});
}

class CleanupSettings : public SandboxTest {
 protected:
  void SetUp() override { init(); }
  Outcome run(const Strings& flags) { return command(Strings{"run", "--drain"} + flags); }
};

TEST_F(CleanupSettings, OnlyKeepWarnsThatTheTableWillGrow) {
  for (const std::string mode : {"keep", "delete"}) {
    Process& relay = start(kFrequentChecks + Strings{"--after-confirm", mode});
    relay.wait_for_log("of history");
    insert();
    wait_until_confirmed();
    EXPECT_TRUE(exits(0, relay.stop()));
    EXPECT_EQ(relay.count_logged("the table will grow"), mode == "keep" ? 1U : 0U);
  }
  EXPECT_EQ(rows("dispatched_at IS NULL"), Numbers{1});
}

TEST_F(CleanupSettings, RetainDeletesOnlyRowsMarkedLongAgo) {
  insert(3);
  drain();
  sql("UPDATE outbox SET created_at = now() - interval '30 days';"
      "UPDATE outbox SET dispatched_at = now() - interval '8 days' WHERE payload = '1';"
      "UPDATE outbox SET dispatched_at = now() - interval '6 days' WHERE payload = '2'");
  Process& weekly = start(kFrequentChecks + kMark + Strings{"--retain", "7d"});
  wait_until("a row expires", [&] { return rows().size() < 3; }, 2 * kPatience);
  weekly.stop();
  EXPECT_EQ(rows(), range(2, 3));

  start(kFrequentChecks + kMark + Strings{"--retain", "500ms"});
  insert();
  wait_until("the new row is marked and expires", [&] { return rows() == Numbers{3}; });
  EXPECT_EQ(numbers(take_all()), Numbers{4});
}

TEST_F(CleanupSettings, WhatIsMissingIsRefusedAtStartWithItsFix) {
  insert();
  EXPECT_TRUE(exits(2, run(kDelete + Strings{"--retain", "7d"}), {"--retain", "mark"}));
  EXPECT_TRUE(exits(2, run(kDelete + Strings{"--column", "id="}), {"id"}));
  sql("ALTER TABLE outbox DROP dispatched_at");
  EXPECT_TRUE(exits(2, run(kMark), {"ALTER TABLE", "dispatched_at"}));
  sql("ALTER TABLE outbox DROP CONSTRAINT outbox_pkey, ADD UNIQUE (event_type) INCLUDE (id); CREATE INDEX ON outbox "
      "(id)");
  for (const Strings& mode : {kDelete, kMark}) EXPECT_TRUE(exits(2, run(mode), {"CREATE UNIQUE INDEX"}));
  sql("CREATE UNIQUE INDEX ON outbox (id)");
  postgres_url = postgres.url(name, {create_role("LOGIN REPLICATION")});
  const Outcome refused = run(kDelete);
  ASSERT_TRUE(exits(2, refused, {"GRANT"}));
  EXPECT_EQ(depth(), 0U);
  sql("GRANT" + after_last("GRANT", refused.err));
  EXPECT_EQ(numbers(drain(kDelete)), Numbers{1});
  EXPECT_EQ(rows(), Numbers{});
}

}  // namespace
}  // namespace outbox::test
