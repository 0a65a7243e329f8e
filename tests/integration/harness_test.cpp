// The faults and measurements that other tests rely on really happen.
#include <csignal>
#include <set>

#include "tests/support/fixture.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

TEST(Harness, ProcessCapturesOutputAndStatus) {
  const Outcome outcome = Process({"sh", "-c", "echo $A; echo two >&2; exit 7"}, {"A=one"}).wait();
  EXPECT_TRUE(exits(7, outcome, {"two"}));
  EXPECT_EQ(outcome.out, "one\n");
  EXPECT_EQ(Process({"sleep", "60"}).stop().status, 128 + SIGTERM);
}

// Of this many ports drawn at random, two would nearly always be the same.
TEST(Harness, NoPortIsHandedOutTwiceThoughNoneIsBound) {
  const std::string script = OUTBOX_SOURCE_DIR "/scripts/free-port";
  const Outcome outcome = Process({"sh", "-c", R"(seq 400 | xargs -P 4 -I {} "$0")", script}).wait();
  ASSERT_TRUE(exits(0, outcome));
  const Strings ports = lines(outcome.out);
  EXPECT_EQ(std::set(ports.begin(), ports.end()).size(), 400U);
}

TEST(Harness, ProxyDelaysLimitsAndCuts) {
  const Postgres postgres(Tenancy::kShared);
  Proxy proxy(postgres.port());
  Sql sql(postgres.url("postgres", {.port = proxy.port()}));
  const auto time_to_fetch = [&sql](std::size_t bytes) {
    const auto start = Clock::now();
    EXPECT_EQ(sql.value("SELECT repeat('x', " + std::to_string(bytes) + ")").size(), bytes);
    return Clock::now() - start;
  };
  proxy.delay(50ms);
  EXPECT_GE(time_to_fetch(1), 100ms);
  proxy.delay(0ms);
  proxy.limit_bandwidth(1'000'000);
  EXPECT_GE(time_to_fetch(200'000), 200ms);
  proxy.refuse(true);
  proxy.cut();
  EXPECT_THROW(sql("SELECT 1"), std::runtime_error);
}

TEST(Harness, ConsumerRemovesOnlyWhatItHandsOut) {
  const Sandbox sandbox(plugins().front());
  sandbox.broker.api("PUT", "exchanges/" + sandbox.name + "/outbox", R"({"type": "topic", "durable": true})");
  sandbox.declare_queue(Sandbox::kQueue, "#");
  for (const int number : range(1, 3)) {
    sandbox.broker.api("POST", "exchanges/" + sandbox.name + "/outbox/publish",
                       R"({"routing_key": "k", "properties": {"headers": {"h": [1, "x"]}},
                           "payload_encoding": "string", "payload": ")" +
                           std::to_string(number) + R"("})");
  }
  EXPECT_EQ(sandbox.take(1)[0].headers.at("h"), (Field{'A', R"([1,"x"])"}));
  EXPECT_EQ(numbers(sandbox.take_all()), range(2, 3));
  EXPECT_EQ(sandbox.depth(), 0U);
}

TEST(Harness, PrivatePostgresKeepsItsDataThroughACrash) {
  Postgres postgres(Tenancy::kPrivate);
  Sql sql(postgres.url());
  sql("CREATE TABLE kept AS SELECT 1; CREATE UNLOGGED TABLE lost AS SELECT 1");
  postgres.kill();
  EXPECT_THROW(sql("SELECT 1"), std::runtime_error);
  postgres.start();
  EXPECT_EQ(sql("TABLE kept").size(), 1U);
  EXPECT_EQ(sql("TABLE lost").size(), 0U);
}

}  // namespace
}  // namespace outbox::test
