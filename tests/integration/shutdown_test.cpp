#include <csignal>

#include "tests/support/fixture.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

class Shutdown : public RelayTest {
 protected:
  // Starts a relay that has sent three events, for which no confirm can arrive before proxy_.thaw().
  Process& start_with_events_in_flight(const std::string& grace_period) {
    init();
    amqp_url = broker.url(name, {.port = proxy_.port()});
    Process& relay = start({"--grace-period", grace_period, "--confirm-timeout", "1h", "--heartbeat", "1h"});
    proxy_.freeze();
    const std::size_t before = proxy_.bytes_from_clients();
    insert(3);
    wait_until("messages are in flight", [&] { return proxy_.bytes_from_clients() > before + 100; });
    return relay;
  }

  Proxy proxy_{broker.port()};
};
FOR_ONE_PLUGIN(Shutdown);

TEST_P(Shutdown, StoppingAndStartingInMidBacklogRepeatsNothing) {
  init();
  proxy_.delay(10ms);
  amqp_url = broker.url(name, {.port = proxy_.port()});
  for (int transaction = 0; transaction < 200; ++transaction) insert(25);
  for (const int signal : {SIGTERM, SIGINT, SIGTERM}) {
    const std::size_t before = depth();
    Process& relay = start({"--max-in-flight", "10"});
    wait_until("more have arrived", [&] { return depth() > before; });
    relay.signal(signal);
    EXPECT_TRUE(exits(0, relay.wait()));
  }
  EXPECT_LT(depth(), 5000U);
  EXPECT_EQ(numbers(drain()), range(1, 5000));
}

TEST_P(Shutdown, FinishesWhatIsInFlightAndReportsThePosition) {
  Process& relay = start_with_events_in_flight("1h");
  relay.signal(SIGTERM);
  relay.wait_for_log("stopping");
  proxy_.thaw();
  const Outcome outcome = relay.wait();
  EXPECT_TRUE(exits(0, outcome, {"stopped at", sql.value(slot_query("confirmed_flush_lsn"))}));
  EXPECT_EQ(numbers(take_all()), range(1, 3));
  EXPECT_EQ(drain(), Messages{});
}

TEST_P(Shutdown, GivesUpAfterTheGracePeriodAndLosesNothing) {
  Process& relay = start_with_events_in_flight("500ms");
  EXPECT_TRUE(exits(0, relay.stop(), {"the grace period of 500ms ended", "stopped at"}));
  amqp_url = broker.url(name);
  EXPECT_EQ(numbers(drain()), range(1, 3));
}

TEST_P(Shutdown, SaysSoIfAFrozenDatabaseCannotRecordThePosition) {
  init();
  Proxy database(postgres.port());
  postgres_url = postgres.url(name, {.port = database.port()});
  Process& relay = start({"--grace-period", "500ms", "--timeout", "1h"});
  insert();
  ASSERT_EQ(numbers(take(1)), Numbers{1});  // so the session is open, with a position to record
  database.freeze();
  EXPECT_TRUE(exits(0, relay.stop(), {"may not have recorded"}));
}

TEST_P(Shutdown, ASecondSignalExitsAtOnce) {
  Process& relay = start_with_events_in_flight("1h");
  relay.signal(SIGINT);
  relay.wait_for_log("stopping");
  ASSERT_TRUE(relay.running());
  relay.signal(SIGINT);
  EXPECT_EQ(relay.wait().status, 1);
  amqp_url = broker.url(name);
  EXPECT_EQ(numbers(drain()), range(1, 3));
}

TEST_P(Shutdown, WorksWhileWaitingForPostgres) {
  proxy_.refuse(true);
  postgres_url = postgres.url(name, {.port = proxy_.port()});
  Process& relay = spawn({"run"});
  wait_until("it has tried", [&] { return proxy_.connections() > 0; });
  EXPECT_TRUE(exits(0, relay.stop()));
}

}  // namespace
}  // namespace outbox::test
