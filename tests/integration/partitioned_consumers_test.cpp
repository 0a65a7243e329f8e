// Consumers of a partitioned queue, most of them the tracking service of examples/.
#include <csignal>
#include <list>

#include "tests/support/amqp.h"
#include "tests/support/broker_control.h"
#include "tests/support/fixture.h"
#include "tests/support/json.h"
#include "tests/support/manual.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

class Tracking : public SandboxTest {
 protected:
  static constexpr int kOrders = 200;

  explicit Tracking(const SandboxOptions& options = {}) : SandboxTest(options) {
    EXPECT_TRUE(exits(0, command({"init", "--partitioned-queue", "billing=order.#"})));
    sql(read_file(OUTBOX_SOURCE_DIR "/schemas/inbox.sql") + read_file(OUTBOX_SOURCE_DIR "/examples/tracking.sql"));
  }

  Process& start_instance(const Strings& partitions) {
    return instances.emplace_back(Strings{OUTBOX_EXAMPLES_DIR "/tracking", postgres_url, amqp_url} + partitions);
  }
  void start_one_for_each_partition(int count) {
    instances.clear();
    for (int index = 0; index < count; ++index) start_instance({"billing." + std::to_string(index)});
  }
  // Each order's next events. Their bodies count from 1.
  void advance_orders(int steps) {
    sql(kInsertEvents + "SELECT 'order', id, 'changed', to_jsonb(step) FROM generate_series(" +
        std::to_string(steps_ + 1) + ", " + std::to_string(steps_ + steps) + ") step, generate_series(1, " +
        std::to_string(kOrders) + ") id ORDER BY step");
    steps_ += steps;
  }
  void wait_for_progress() {
    sql.wait_until("(SELECT count(*) FROM timeline) >= 20 + " + sql.value("SELECT count(*) FROM timeline"));
  }
  // The inbox lets only first deliveries into the timeline.
  void expect_every_timeline_whole_and_in_order() {
    sql.wait_until("(SELECT count(*) FROM timeline) >= " + std::to_string(kOrders * steps_));
    EXPECT_EQ(sql("SELECT DISTINCT array_agg(details::int ORDER BY step) FROM timeline GROUP BY order_id"),
              sql("SELECT ARRAY(SELECT generate_series(1, " + std::to_string(steps_) + "))"));
  }

  std::list<Process> instances;

 private:
  int steps_ = 0;
};

TEST_F(Tracking, AnEventOutlastsAnyNumberOfCrashesAndStaysFirst) {
  for (int body = 1; body <= 3; ++body) insert_for(*this, 1, body);
  ASSERT_TRUE(exits(0, command({"run", "--drain"})));
  for (int crash = 0; crash < 25; ++crash) {  // RabbitMQ 4 would drop them after 20
    Consumer consumer(amqp_url, "billing.2");
    ASSERT_EQ(numbers(consumer.take(3)), range(1, 3)) << crash;
    consumer.forget();
  }
  EXPECT_EQ(depth("billing.dead"), 0);
}

TEST_F(Tracking, AnEventThatKeepsFailingHoldsUpItsPartitionUntilItIsHandledOrGivenUpOn) {
  sql("ALTER TABLE timeline ADD CONSTRAINT bug CHECK (details <> '1') , ADD CHECK (details <> '3')");
  for (int body = 1; body <= 4; ++body) insert_for(*this, 1, body);
  insert_for(*this, 42, 5);
  ASSERT_TRUE(exits(0, command({"run", "--drain"})));
  Process& instance = start_instance({"billing.1", "billing.2"});
  const auto timeline = [&] { return sql.value("SELECT string_agg(details::text, ' ' ORDER BY step) FROM timeline"); };

  instance.wait_for_log("failed", 25);
  EXPECT_EQ(timeline(), "5");
  sql("ALTER TABLE timeline DROP CONSTRAINT bug");
  instance.wait_for_log("applied", 3);
  instance.wait_for_log("timeline_details_check");
  instances.clear();
  {
    Consumer consumer(amqp_url, "billing.2");
    ASSERT_EQ(numbers(consumer.take(1)), Numbers{3});
    consumer.reject(false);
  }
  start_instance({"billing.2"}).wait_for_log("applied");
  EXPECT_EQ(timeline(), "5 1 2 4");
  EXPECT_EQ(numbers(take(1, "billing.dead")), Numbers{3});
}

TEST_F(Tracking, InstancesSpreadByPriorityAndStandInForEachOther) {
  if (broker.version() < std::pair{4, 0}) GTEST_SKIP() << "a priority chooses the active consumer from RabbitMQ 4";
  start();
  Process& first = start_instance(shell_words("billing.0 billing.1 --standby billing.2 billing.3"));
  advance_orders(1);
  first.wait_for_log("applied", kOrders);
  Process& second = start_instance(shell_words("billing.2 billing.3 --standby billing.0 billing.1"));
  wait_until("the second has taken its own", [&] {
    advance_orders(1);
    expect_every_timeline_whole_and_in_order();
    return second.count_logged("applied") > 0;
  });
  advance_orders(3);
  first.signal(SIGKILL);
  expect_every_timeline_whole_and_in_order();
}

class TrackingOnItsOwnBroker : public Tracking {
 protected:
  TrackingOnItsOwnBroker() : Tracking({.broker = Tenancy::kPrivate}) { BrokerControl{broker}.save_topology(); }
};

TEST_F(TrackingOnItsOwnBroker, KillsOfTheRelayTheBrokerAndTheConsumersLoseAndReorderNothing) {
  Process* relay = &start();
  start_one_for_each_partition(4);
  for (int round = 0; round < 6; ++round) {
    advance_orders(4);
    if (round % 3 != 1) {
      relay->signal(SIGKILL);
      relay->wait();
      relay = &spawn({"run"});
    }
    wait_for_progress();
    if (round == 1) {
      advance_orders(4);
      broker.kill();
      broker.start();
    }
    start_one_for_each_partition(4);  // which kills the last four
  }
  expect_every_timeline_whole_and_in_order();
  EXPECT_EQ(depth("billing.dead") + depth("billing.unrouted"), 0);
}

class SlowTracking : public TrackingOnItsOwnBroker {};

TEST_F(SlowTracking, TheRunbookChangesTheNumberOfPartitionsWithNoLossAndNoReordering) {
  const BrokerControl control{broker};
  const auto follow = [&](const std::string& text) {
    std::string out;
    for (const std::string& line : lines(documented_block("partitions.md", text))) {
      const Strings words = shell_words(line);
      const Strings arguments(words.begin() + 1, words.end());
      if (words.front() == "outbox-relay") {
        EXPECT_TRUE(exits(0, command(arguments)));
      } else {
        out += control.run(arguments + Strings{"--vhost", name});
      }
    }
    return out;
  };
  Process& relay = start();
  start_one_for_each_partition(4);
  advance_orders(5);
  wait_for_progress();

  ASSERT_TRUE(exits(0, relay.stop()));
  advance_orders(2);
  wait_until("the partitions are empty", [&] {
    return static_cast<bool>(
        mentions(follow("list_queues"), {"billing.0\t0", "billing.1\t0", "billing.2\t0", "billing.3\t0"}));
  });
  instances.clear();
  follow("delete_queue");
  follow("--partitions 6");
  start_one_for_each_partition(6);
  start();

  advance_orders(2);
  expect_every_timeline_whole_and_in_order();
  for (Process& instance : instances) instance.wait_for_log("applied");
}

}  // namespace
}  // namespace outbox::test
