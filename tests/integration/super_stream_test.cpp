// What a super stream adds to a stream. The suites of stream_once_test.cpp run on one as well.
#include "tests/support/amqp.h"
#include "tests/support/broker_control.h"
#include "tests/support/checker.h"
#include "tests/support/cluster.h"
#include "tests/support/hashed_keys.h"
#include "tests/support/json.h"
#include "tests/support/monitor.h"
#include "tests/support/parking.h"
#include "tests/support/stream_fixture.h"

namespace outbox::test {
namespace {

class SuperStream : public StreamTest {
 protected:
  using StreamTest::StreamTest;

  void make(int count) {
    init(stream.partitioning(count));
    stream.expect_partitions(count);
  }
  // As another tool would.
  void declare_exchange() const {
    broker.api("PUT", "exchanges/" + name + "/outbox", R"({"type": "direct", "durable": true})");
  }
  void declare_stream(const std::string& stream_name) const {
    broker.api("PUT", "queues/" + name + "/" + stream_name,
               R"({"durable": true, "arguments": {"x-queue-type": "stream"}})");
  }
  void bind(const std::string& stream_name, int order) const {
    broker.api("POST", "bindings/" + name + "/e/outbox/q/" + stream_name,
               R"({"routing_key": ")" + std::to_string(order) + R"(", "arguments": {"x-stream-partition-order": )" +
                   std::to_string(order) + "}}");
  }
  void remove(const std::string& stream_name) const { broker.api("DELETE", "queues/" + name + "/" + stream_name); }
  Outcome init_with(int count) {
    return command(Strings{"init", "--amqp", amqp_url, "--partitions", std::to_string(count)});
  }
};

TEST_F(SuperStream, EachEventIsInThePartitionThatTheClientsWouldChooseHoweverItIsSent) {
  make(7);
  sql(insert_hashed_keys());
  for (const char* verb : {"run --drain", "replay --from-lsn earliest", "backfill --all --order-by payload"}) {
    ASSERT_TRUE(exits(0, command(shell_words(verb))));
    for (std::uint32_t index = 0; const Messages& partition : stream.take_by_partition())
      EXPECT_EQ(numbers(partition), hashed_into(index++, 7)) << verb;
  }
  EXPECT_TRUE(exits(0, command({"check"}), {"a super stream of 7 partitions"}));
  EXPECT_TRUE(mentions(command({"check", "--partitions", "5"}).out, {"has 7 partitions, not 5"}));
  EXPECT_TRUE(exits(0, command({"init"}), {"found the 7 partitions"}));
  EXPECT_EQ(json_at(broker.api("GET", "exchanges/" + name + "/outbox"), "/arguments/x-super-stream"), "true");
  EXPECT_EQ(json_at(broker.api("GET", "queues/" + name + "/outbox-6"), "/arguments/x-max-age"), "604800s");
}

TEST_F(SuperStream, OneThatAnotherToolMakesIsUsedOnceItIsWholeAndInTheBrokersOrder) {
  init({"--only", "postgres"});
  declare_exchange();
  for (const char* partition : {"outbox-0", "outbox-1", "outbox-2"}) declare_stream(partition);
  bind("outbox-0", 2);
  insert_event(*this, 1, {{"aggregate_id", "42"}});
  spawn({"run", "--ordering-key", "{aggregate_type}/{aggregate_id}"}).wait_for_log("is not whole");
  bind("outbox-1", 0);
  bind("outbox-2", 1);
  wait_until_confirmed();

  stream.expect_partitions(3);
  EXPECT_EQ(numbers(stream.take_by_partition().at(2)), Numbers{1});
  EXPECT_EQ(sql.value("SELECT destination -> 'stream outbox' FROM outbox_relay.slots"),
            R"(["outbox-1", "outbox-2", "outbox-0"])");
}

TEST_F(SuperStream, AStreamThatIsBoundToAnOrdinaryExchangeIsNoPartition) {
  broker.api("PUT", "exchanges/" + name + "/outbox", R"({"type": "topic", "durable": true})");
  declare_queue("outbox-audit", "#", R"({"x-queue-type": "stream"})");
  EXPECT_TRUE(exits(2, init_with(3), {"outbox", "choose another name"}));
  EXPECT_TRUE(exits(0, command({"init"}), {"created stream"}));
  EXPECT_TRUE(exits(2, init_with(3), {"is a plain stream"}));
  insert();
  EXPECT_EQ(numbers(stored_by(kDrain)), Numbers{1});
}

TEST_F(SuperStream, AnyChangeOfThePartitionsHoldsEventsUntilItIsUndone) {
  make(3);
  const Monitor monitor;
  start(monitor.flags());
  const auto expect_hold = [&](const std::string& cause, const std::function<void()>& undo) {
    monitor.wait_for_readiness(503, cause);
    insert(10);
    for (const char* verb : {"check", "status"})
      wait_until(verb, [&] { return static_cast<bool>(mentions(command({verb}).out, {cause})); });
    EXPECT_TRUE(exits(1, command(shell_words("backfill --all --timeout 1s")), {cause}));
    undo();
    EXPECT_EQ(stream.take(10).size(), 10);
    monitor.wait_for_readiness(200);
  };

  declare_stream("outbox-3");
  bind("outbox-3", 3);
  for (const int count : {3, 4}) EXPECT_TRUE(exits(2, init_with(count), {"out of order"}));
  expect_hold("had the partitions 0, 1, 2, and now has the partitions 0, 1, 2, 3", [&] {
    EXPECT_EQ(stream.take_all(), Messages{});
    remove("outbox-3");
  });

  const std::string binding = "bindings/" + name + "/e/outbox/q/outbox-2";
  broker.api("DELETE", binding + "/" + json_at(broker.api("GET", binding), "/0/properties_key"));
  expect_hold("now has the partitions 0, 1,", [&] { EXPECT_TRUE(exits(0, init_with(3))); });
}

TEST_F(SuperStream, TheRecordOutlastsTheRelayAndTheSuperStream) {
  make(3);
  insert(10);
  remove("outbox-2");
  const Strings drain = kDrain + Strings{"--timeout", "1s"};
  EXPECT_TRUE(exits(1, command(drain), {"now has the partitions 0, 1,", "init --partitions 3"}));
  EXPECT_TRUE(exits(2, init_with(2), {"has had 3 partitions"}));

  for (const char* partition : {"outbox-0", "outbox-1"}) remove(partition);
  broker.api("DELETE", "exchanges/" + name + "/outbox");
  EXPECT_TRUE(exits(1, command(drain), {"now has no partitions"}));
  declare_stream("outbox");
  EXPECT_TRUE(exits(1, command(drain), {"hidden by a plain stream"}));
  remove("outbox");

  init(stream.partitioning(3));
  EXPECT_EQ(numbers(stored_by(kDrain)), range(1, 10));
}

TEST_F(SuperStream, ANewNameTakesOverWhereTheOldOneEnds) {
  make(2);
  insert(5);
  ASSERT_EQ(numbers(stored_by(kDrain)), range(1, 5));
  insert_event(*this, 6, {{"aggregate_id", "42"}});
  const Strings renamed = {"--stream", "next"};
  init(renamed + stream.partitioning(3));
  EXPECT_EQ(stored_by(kDrain + renamed), Messages{});
  EXPECT_EQ(numbers(Consumer(amqp_url, "next-0", StreamStart{}).take(1)), Numbers{6});
}

TEST_F(SuperStream, InitAndCheckSayWhatTheyNeed) {
  if (broker.version() < std::pair{3, 13}) {
    EXPECT_TRUE(
        exits(2, command(shell_words("init --only stream --partitions 3")), {"before RabbitMQ 3.13", "add --amqp"}));
  }
  EXPECT_TRUE(exits(2, command({"init", "--partitions", "17"}), {"from 1 to 16"}));
  EXPECT_TRUE(exits(2, command({"init", "--partitioned-queue", "a=b"}), {"does not apply"}));
  make(3);
  destination = {"--stream-url", broker.stream_url(name, {.login = create_write_only_user()})};
  EXPECT_TRUE(mentions(command({"check"}).out, {"no read permission", "'^outbox(-[0-9]+)?$'"}));
  broker.api("PUT", "permissions/" + name + "/" + name,
             R"({"configure": "^$", "write": "^outbox(-[0-9]+)?$", "read": "^outbox(-[0-9]+)?$"})");
  insert(3);
  EXPECT_EQ(numbers(stored_by(kDrain)), range(1, 3));
}

class SlowSuperStream : public SuperStream {
 protected:
  SlowSuperStream() : SuperStream({.broker = Tenancy::kPrivate}) {}

  Cluster cluster{*this, 3};
};

TEST_F(SlowSuperStream, PartitionsHaveDifferentLeadersAndEachIsFollowed) {
  make(3);
  for (std::size_t node = 0; node < cluster.size(); ++node) BrokerControl{cluster.node(node)}.save_topology();
  Process& relay = start();
  for (std::size_t node = 0; node < cluster.size(); ++node)
    relay.wait_for_log(std::to_string(cluster.node(node).stream_port()) + "/" + name + ", the leader");
  Checker checker(*this, {.keys = 200, .recipient = &stream});
  for (const std::size_t node : {1U, 2U}) {
    checker.wait_for_commits(100);
    const std::size_t connections = relay.count_logged("the leader of stream");
    cluster.node(node).kill();
    checker.witness_fault("another node leads",
                          [&] { return relay.count_logged("the leader of stream") > connections; });
    checker.wait_for_commits(100);
    wait_until_confirmed();
    cluster.node(node).start();
  }
  EXPECT_EQ(checker.finish().failures(), "");
}

}  // namespace
}  // namespace outbox::test
