#include <fstream>

#include "tests/support/checker.h"
#include "tests/support/cluster.h"
#include "tests/support/parking.h"
#include "tests/support/runbook_fixture.h"

namespace outbox::test {
namespace {

class FailoverSlots : public RelayTest {};
FOR_EACH_PLUGIN(FailoverSlots);

TEST_P(FailoverSlots, InitConvertsBothSlotsOrNamesTheVersionThatItNeeds) {
  init();
  const Outcome outcome = command({"init", "--failover"});
  if (sql.number("SHOW server_version_num") < 170000) {
    EXPECT_TRUE(exits(2, outcome, {"17"}));
  } else {
    EXPECT_TRUE(exits(0, outcome));
    EXPECT_TRUE(sql.holds(slot_query("failover")));
    EXPECT_TRUE(sql.holds(history_query("failover")));
  }
}

class Since17NewSlots : public SandboxTest {};

TEST_F(Since17NewSlots, SurviveAFailoverUnlessThatIsDeclined) {
  init();
  EXPECT_TRUE(sql.holds(slot_query("failover")) && sql.holds(history_query("failover")));
  slot += "_plain";
  init({"--failover=false"});
  EXPECT_FALSE(sql.holds(slot_query("failover")) || sql.holds(history_query("failover")));
}

// Needs PostgreSQL 17 or later, so CTest lists it only then.
class SlowFailover : public RunbookTest {
 protected:
  SlowFailover() : RunbookTest({.postgres = Tenancy::kPrivate}) {}

  void SetUp() override {
    // The standby is named first, so the relay has to pass over it.
    const std::string host = "127.0.0.1:" + std::to_string(standby_.port());
    postgres_url = standby_.url(name);
    postgres_url.insert(postgres_url.find(host) + host.size(), ",127.0.0.1:" + std::to_string(postgres.port()));
    writers_.postgres_url = postgres_url + "?target_session_attrs=primary";
    set(standby_sql_, "sync_replication_slots = on");
    // With these, neither a writer nor the relay hears of a commit that the standby lacks.
    set(sql, "synchronous_standby_names = 'walreceiver'");
    set(sql, "synchronized_standby_slots = 'standby'");
    sql.wait_until("EXISTS (SELECT FROM pg_stat_replication WHERE sync_state = 'sync')");
  }

  static void set(Sql& server, const std::string& setting) {
    server("ALTER SYSTEM SET " + setting);
    server("SELECT pg_reload_conf()");
  }

  void wait_until_check_says(const Strings& parts) {
    wait_until(
        "check says " + parts.front(),
        [&] {
          // These let the slots' horizons catch up with the standby's.
          sql("SET synchronous_commit = local; SELECT pg_log_standby_snapshot(), pg_logical_emit_message(true, "
              "'filler', repeat('x', 70000))");
          sql("RESET synchronous_commit");
          return static_cast<bool>(mentions(command({"check"}).out, parts));
        },
        2 * kPatience);
  }

  void fail_over(Checker& checker) {
    checker.wait_for_commits(100);
    postgres.kill();
    standby_sql_("SELECT pg_promote()");
    checker.witness_fault("the standby is promoted", [&] { return standby_sql_.holds("NOT pg_is_in_recovery()"); });
    sql = Sql(standby_.url(name));
    checker.wait_for_commits(100);
  }

  Postgres standby_{Tenancy::kPrivate, &postgres};
  Sql standby_sql_{standby_.url()};
  CheckerOptions writers_;
};
FOR_EACH_PLUGIN(SlowFailover);

TEST_P(SlowFailover, GoesOnFromTheSynchronisedSlot) {
  init({"--failover"});
  Process& relay = start();
  Checker checker(*this, writers_);
  wait_until("the standby has the slot", [&] {
    sql("SELECT pg_log_standby_snapshot()");  // lets the slot's horizon catch up with the standby's
    return standby_sql_(slot_query("synced AND NOT temporary")) == Strings{"t"};
  });
  fail_over(checker);
  EXPECT_EQ(checker.finish().failures(), "");
  EXPECT_TRUE(exits(0, relay.stop()));
}

TEST_P(SlowFailover, CheckSaysWhileHistoryIsOnlyATemporaryCopy) {
  set(standby_sql_, "sync_replication_slots = off");
  init({"--failover"});
  wait_until_check_says({"shows no copy", "has no copy"});
  // The standby reserves WAL and catalog rows from its own present, which history lies before.
  sql("CREATE TABLE later ()");
  Process& relay = start(kFrequentChecks);
  set(standby_sql_, "sync_replication_slots = on");
  wait_until_check_says({"standby has only a temporary copy of slot " + history_slot(),
                         std::to_string(standby_.port()) + " has only a temporary copy of slot " + history_slot()});
  relay.stop();
  start(kFrequentChecks + Strings{"--history", "0"});
  wait_until_check_says({"each has a lasting copy", "never run ahead"});
}

TEST_P(SlowFailover, AnOldPrimaryRejoins) {
  open("An old primary that rejoins");
  init({"--failover"});
  const Strings no_history = kFrequentChecks + Strings{"--history", "0"};
  Process& relay = start(no_history);
  wait_until_check_says({"each has a lasting copy"});
  set(sql, "synchronous_standby_names = ''");
  postgres.stop();
  standby_sql_("SELECT pg_promote()");
  standby_sql_("SELECT pg_create_physical_replication_slot('old', true)");
  std::ofstream{postgres.dir() + "/data/standby.signal"} << "";
  std::ofstream{postgres.dir() + "/data/postgresql.auto.conf"}
      << "primary_conninfo = '" << standby_.url()
      << "'\nprimary_slot_name = old\nhot_standby_feedback = on\nsync_replication_slots = on\n";
  postgres.start();
  sql = Sql(standby_.url(name));
  wait_until_check_says({"has a slot " + slot + " of its own"});
  ASSERT_TRUE(exits(0, step({"OLD_PRIMARY=" + postgres.url(name)})));
  ASSERT_TRUE(exits(0, step({"NEW_PRIMARY=" + standby_.url(name), "OLD_PRIMARY_SLOT=old"})));
  wait_until_check_says({"each has a lasting copy", "never run ahead"});
  insert();
  EXPECT_EQ(numbers(take(1)), Numbers{1});
  EXPECT_TRUE(exits(0, relay.stop()));
}

TEST_P(SlowFailover, ReportsAGapWithoutTheSlot) {
  init();
  Process& relay = start();
  Checker checker(*this, writers_);
  fail_over(checker);
  EXPECT_TRUE(exits(3, relay.wait(), {slot}));
  EXPECT_TRUE(exits(3, command({"run"}), {slot}));
  EXPECT_EQ(slots(), Strings{});
  const Verdict verdict = checker.verdict();
  EXPECT_FALSE(verdict.lost.empty());
  EXPECT_EQ(verdict.invented + verdict.changed + verdict.out_of_order, Strings{});
}

TEST_P(SlowFailover, TheSlotHearsAPositionOnlyOnceTheStandbyHasItsRecord) {
  set(sql, "synchronous_standby_names = ''");
  init({"--failover"});
  require_frequent_reports();
  start();
  Sql locker(postgres.url(name));
  locker("BEGIN; LOCK outbox_relay.positions IN SHARE MODE");
  insert();
  const std::uint64_t commit = parse_lsn(take(1).at(0).lsn());
  standby_.freeze();
  locker("COMMIT");
  sql.wait_until("SELECT settled_lsn::pg_lsn - '0/0' > " + std::to_string(commit) + " FROM outbox_relay.positions");
  for (int report = 0; report < 2; ++report)
    sql.wait_until(walsender_query("reply_time > '" + sql.value("SELECT now()") + "'"));
  EXPECT_LE(confirmed_lsn(), commit);
  standby_.thaw();
  sql.wait_until(slot_query("confirmed_flush_lsn - '0/0' > " + std::to_string(commit)));
}

// A promoted server whose slot is ahead of its record, but not past the fork. Slot synchronisation leaves that when the
// standby lacks the last records. Here the server is restarted as a standby and promoted, which every version can do.
class UndoneRecord : public PrivatePostgresTest {
 protected:
  // Events 1 and 2 lie between the record and the slot.
  void stage(const Strings& flags = {}) {
    init();
    drain(flags);
    insert_separately(2);
    sql(slot_query("pg_replication_slot_advance(slot_name, pg_current_wal_lsn())"));
    sql("CHECKPOINT");
    postgres.stop();
    std::ofstream{postgres.dir() + "/data/standby.signal"} << "";
    postgres.start();
    sql("SELECT pg_promote()");
    insert();
  }
};
FOR_EACH_PLUGIN(UndoneRecord);

TEST_P(UndoneRecord, IsSentAgainFromHistory) {
  stage(kParkInvalid);
  EXPECT_TRUE(exits(0, command({"check"}), {"failover undid"}));
  EXPECT_TRUE(exits(0, command({"init", "--accept-gap"}), {"failover undid"}));
  EXPECT_TRUE(exits(1, command({"teardown", "--yes"}), {"failover undid"}));
  EXPECT_TRUE(exits(0, command({"run", "--drain"}), {"again from history"}));
  EXPECT_EQ(numbers(take_all()), range(1, 3));
  EXPECT_EQ(numbers(drain()), Numbers{});
}

TEST_P(UndoneRecord, IsExcusedWithoutHistoryIfNothingWasParked) {
  stage(kHold);
  drop_slot(history_slot());
  EXPECT_TRUE(exits(0, command(Strings{"run", "--drain"} + kHold), {"failover undid"}));
  EXPECT_EQ(numbers(take_all()), Numbers{3});
}

TEST_P(UndoneRecord, IsAGapWithoutHistoryIfSomethingMayHaveBeen) {
  stage(kHoldRefused);
  drop_slot(history_slot());
  EXPECT_TRUE(exits(3, command(Strings{"run", "--drain"} + kHold), {"parked events", "backfill"}));
}

TEST_P(UndoneRecord, IsAGapWithoutHistoryIfSomethingMayHaveBeenDeferred) {
  stage(kHoldInvalid);
  drop_slot(history_slot());
  EXPECT_TRUE(exits(3, command(Strings{"run", "--drain"} + kHold), {"deferred", "backfill"}));
}

TEST_P(UndoneRecord, ExcusesNoSlotPastTheFork) {
  stage();
  sql(slot_query("pg_replication_slot_advance(slot_name, pg_current_wal_lsn())"));
  EXPECT_TRUE(exits(3, command({"run", "--drain"}), {"was moved"}));
}

class SlowCluster : public PrivateBrokerTest {};
FOR_EACH_PLUGIN(SlowCluster);

TEST_P(SlowCluster, MovesToTheNextUrlWhenItsNodeIsLost) {
  Cluster cluster(*this, 3);
  init();
  cluster.use_quorum_queue();
  amqp_url = cluster.node(2).url(name);
  // The first node also leads the queue, which was declared there.
  Process& relay = start({"--amqp", broker.url(name), "--amqp", cluster.node(1).url(name)});
  Checker checker(*this, {.order = Order::kWithinKey});
  checker.wait_for_commits(200);
  broker.kill();
  checker.witness_fault("it has moved", [&] { return relay.count_logged("connected to RabbitMQ") > 1; });
  EXPECT_TRUE(mentions(after_last("connected to RabbitMQ", relay.err()), {std::to_string(cluster.node(1).port())}));
  checker.wait_for_commits(200);
  checker.amqp_url = amqp_url;
  EXPECT_EQ(checker.finish().failures(), "");
}

}  // namespace
}  // namespace outbox::test
