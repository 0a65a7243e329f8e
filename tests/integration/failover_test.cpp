#include "tests/support/checker.h"
#include "tests/support/cluster.h"
#include "tests/support/fixture.h"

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

// Needs PostgreSQL 17 or later, so CTest lists it only then.
class SlowFailover : public PrivatePostgresTest {
 protected:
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

class SlowCluster : public PrivateBrokerTest {};
FOR_EACH_PLUGIN(SlowCluster);

TEST_P(SlowCluster, MovesToTheNextUrlWhenItsNodeIsLost) {
  Cluster cluster(*this, 3);
  init();
  cluster.use_quorum_queue();
  amqp_url = cluster.node(2).url(name);
  // The first node also leads the queue, which was declared there.
  Process& relay = start({"--amqp", broker.url(name), "--amqp", cluster.node(1).url(name)});
  Checker checker(*this);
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
