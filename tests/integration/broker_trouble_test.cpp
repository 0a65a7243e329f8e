// A broker that is there, but does not take messages.
#include <csignal>

#include "tests/support/broker_control.h"
#include "tests/support/checker.h"
#include "tests/support/fixture.h"
#include "tests/support/parking.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

constexpr std::size_t kLargeBody = 100'000;
constexpr std::size_t kBacklogEvents = 500;

class BrokerTrouble : public SandboxTest {
 protected:
  explicit BrokerTrouble(const SandboxOptions& options = {}) : SandboxTest(options) {
    init();
    require_frequent_reports();
    amqp_url = broker.url(name, {.port = proxy_.port()});
  }

  Process& start_impatient(const Strings& flags = {}) {
    return start(flags + Strings{"--heartbeat", "2s", "--confirm-timeout", "2s", "--grace-period", "1s",
                                 "--max-in-flight-bytes", "1MiB"});
  }

  void expect_the_first_stream_to_last(Process& relay) {
    outlast_a_silent_stream();
    EXPECT_EQ(relay.count_logged("streaming from slot"), 1U);
  }

  // For a stalled relay and a checker that writes large bodies. Outlasts wal_sender_timeout and the relay's timeouts.
  void expect_patience_with_a_backlog(Process& relay, Checker& checker) {
    const std::size_t memory = relay.peak_rss_bytes();
    checker.start_writing();
    checker.wait_for_commits(kBacklogEvents);
    checker.stop_writing();
    outlast_a_silent_stream();  // two of these are longer than two heartbeat intervals
    expect_the_first_stream_to_last(relay);
    EXPECT_LT(relay.peak_rss_bytes(), memory + kBacklogEvents * kLargeBody / 3);
  }

  static void expect_a_clean_stop(Process& relay) { EXPECT_TRUE(exits(0, relay.stop(), {"stopped"})); }

  static void witness(Checker& checker, const Process& relay, const std::string& text, std::size_t times = 1) {
    checker.witness_fault("the log has '" + text + "'", [&] { return relay.count_logged(text) >= times; });
  }

  // Stages a fault between two spells of traffic, with the writers at rest so that no backlog builds up meanwhile.
  static void amid_traffic(Checker& checker, const std::function<void()>& fault) {
    checker.start_writing();
    checker.wait_for_commits();
    checker.stop_writing();
    fault();
    checker.start_writing();
    checker.wait_for_commits();
    checker.stop_writing();
  }

  Proxy proxy_{broker.port()};
};

TEST_F(BrokerTrouble, AnIdleConnectionIsKeptAlive) {
  Process& relay = start_impatient();
  // A heartbeat has 8 bytes, and four go in each interval. The broker drops a client after three silent intervals.
  const std::size_t enough = proxy_.bytes_from_clients() + 4UL * 4 * 8;
  expect_the_first_stream_to_last(relay);
  wait_until("the broker would have given up", [&] { return proxy_.bytes_from_clients() >= enough; });
  insert();
  EXPECT_EQ(numbers(take(1)), Numbers{1});
  EXPECT_EQ(proxy_.connections(), 1U);
}

TEST_F(BrokerTrouble, AHalfOpenLinkIsGivenUpAndWaitedOut) {
  Process& relay = start({"--heartbeat", "1s", "--max-in-flight-bytes", "1MiB"});
  Checker checker(*this, {.padding = kLargeBody});
  amid_traffic(checker, [this] { proxy_.freeze(); });
  witness(checker, relay, "no heartbeat");
  expect_patience_with_a_backlog(relay, checker);
  proxy_.cut();
  proxy_.thaw();
  EXPECT_EQ(checker.finish().failures(), "");
}

TEST_F(BrokerTrouble, ADeadLinkLeadsToTheNextUrl) {
  Proxy first(broker.port());
  Process& relay = start({"--heartbeat", "2s", "--amqp", broker.url(name, {.port = first.port()})});
  EXPECT_EQ(proxy_.connections(), 0U);
  Checker checker(*this);
  amid_traffic(checker, [&] { first.freeze(); });
  witness(checker, relay, "no heartbeat");
  EXPECT_EQ(checker.finish().failures(), "");
  EXPECT_EQ(proxy_.connections(), 1U);
}

TEST_F(BrokerTrouble, AStopDoesNotWaitForAHandshakeThatHangs) {
  proxy_.freeze();
  insert();
  const std::string plain = amqp_url;
  // AMQP's handshake times out by itself. That of TLS can be made to outlast the test.
  for (const std::string& url : {std::string(plain).insert(4, "s") + "?connection_timeout=600000", plain}) {
    amqp_url = url;
    const std::size_t before = proxy_.bytes_from_clients();
    Process& relay = spawn({"run", "--grace-period", "1s"});
    relay.wait_for_log("streaming from slot");
    wait_until("the handshake has begun", [&] { return proxy_.bytes_from_clients() > before; });
    expect_a_clean_stop(relay);
  }
  proxy_.thaw();
  EXPECT_EQ(numbers(drain()), Numbers{1});
}

TEST_F(BrokerTrouble, ADeletedExchangeIsWaitedFor) {
  Process& relay = start(kHoldRefused);
  Checker checker(*this);
  checker.wait_for_commits();
  broker.api("DELETE", "exchanges/" + name + "/outbox");
  witness(checker, relay, "NOT_FOUND");
  checker.wait_for_commits();
  checker.stop_writing();
  init({"--only", "amqp"});
  EXPECT_EQ(checker.finish().failures(), "");
  EXPECT_TRUE(mentions(relay.err(), {"holding message", "no longer held"}));
}

TEST_F(BrokerTrouble, ACongestedLinkIsNotMistakenForAStuckQueue) {
  Checker checker(*this, {.padding = 5000});
  checker.wait_for_commits(100);
  checker.stop_writing();
  const std::size_t bytes_per_second = checker.committed() * 1000;  // one window holds them all
  proxy_.limit_bandwidth(bytes_per_second);
  start({"--confirm-timeout", "2s"});
  wait_until_confirmed();
  checker.witness_fault("the window outlasted the timeout",
                        [&] { return proxy_.bytes_from_clients() > 4 * bytes_per_second; });
  const Verdict verdict = checker.finish();
  EXPECT_EQ(verdict.failures(), "");
  EXPECT_EQ(verdict.duplicates, 0U);
  EXPECT_EQ(proxy_.connections(), 1U);
}

TEST_F(BrokerTrouble, OneMessageSlowerThanTheTimeoutGetsThrough) {
  proxy_.limit_bandwidth(100'000);
  Process& relay = start({"--confirm-timeout", "500ms"});
  sql(kInsertEvents + "VALUES ('order', '1', 'placed', to_jsonb(repeat('x', 150000)))");
  wait_until_confirmed();
  EXPECT_GT(relay.count_logged("no confirm"), 0U);
  EXPECT_EQ(take(1)[0].body.size(), 150'002U);
}

class StalledBroker : public BrokerTrouble {
 protected:
  StalledBroker() : BrokerTrouble({.broker = Tenancy::kPrivate}) {}

  const BrokerControl control_{broker};
};

// The space keeps "unblocked" from matching.
constexpr const char* kBlocked = " blocked publishing";

TEST_F(StalledBroker, AlarmsAreWaitedOutOnOneConnection) {
  Process& relay = start_impatient();
  Checker checker(*this, {.padding = kLargeBody});
  amid_traffic(checker, [this] { control_.run({"set_vm_memory_high_watermark", "absolute", "1"}); });
  witness(checker, relay, kBlocked);
  expect_patience_with_a_backlog(relay, checker);
  control_.run({"set_vm_memory_high_watermark", "0.4"});
  const Verdict after_memory_alarm = checker.finish();
  EXPECT_EQ(after_memory_alarm.failures(), "");
  EXPECT_EQ(after_memory_alarm.duplicates, 0U);
  EXPECT_TRUE(mentions(relay.err(), {"memory", "unblocked publishing"}));

  amid_traffic(checker, [this] { control_.run({"set_disk_free_limit", "1000000GB"}); });
  witness(checker, relay, "disk");
  EXPECT_EQ(proxy_.connections(), 1U);
  expect_a_clean_stop(relay);
  EXPECT_TRUE(mentions(relay.err(), {"the grace period of 1s ended"}));
  witness(checker, start_impatient(), kBlocked);
  control_.run({"set_disk_free_limit", "1MB"});
  EXPECT_EQ(checker.finish().failures(), "");
}

TEST_F(StalledBroker, AQueueThatNeverConfirmsAndAFrozenBrokerAreWaitedOut) {
  Process& relay = start_impatient();
  Checker checker(*this, {.padding = kLargeBody});
  amid_traffic(checker, [this] { control_.suspend_queue(name, kQueue); });
  witness(checker, relay, "no confirm");
  expect_patience_with_a_backlog(relay, checker);
  control_.resume_queue(name, kQueue);
  EXPECT_EQ(checker.finish().failures(), "");

  expect_a_clean_stop(relay);
  Process& successor = start({"--heartbeat", "1s"});
  amid_traffic(checker, [this] { broker.freeze(); });
  witness(checker, successor, "no heartbeat");
  broker.thaw();
  EXPECT_EQ(checker.finish().failures(), "");
}

}  // namespace
}  // namespace outbox::test
