// Refused messages and order, with and without --strict-order.
#include "tests/support/checker.h"
#include "tests/support/fixture.h"
#include "tests/support/parking.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

const Strings kStrict = {"--strict-order"};

class StrictOrder : public SandboxTest {
 protected:
  // Relays events 1 to 3 of one key. Event 2 is unroutable until the relay holds it.
  Numbers arrivals_around_a_refusal(const Strings& flags) {
    init_for_placed_only(*this);
    sql("BEGIN");
    insert_event(*this, 1);
    const std::string id = insert_event(*this, 2, {{"event_type", "'paid'"}});
    insert_event(*this, 3);
    sql("COMMIT");
    start(flags).wait_for_log("holding message " + id);
    declare_queue(kQueue, "order.paid");
    wait_until_confirmed();
    return numbers(take_all());
  }

  // A slow consumer makes room in a full queue again and again.
  Verdict through_a_full_queue(const Strings& flags, Order order) {
    EXPECT_TRUE(exits(0, command({"init", "--plugin", plugin})));
    declare_queue(kQueue, "#", R"({"x-max-length": 10, "x-overflow": "reject-publish"})");
    Checker checker(*this, {.order = order, .keys = 4});
    checker.wait_for_commits(100);
    checker.stop_writing();
    const std::string all_confirmed = slot_query("confirmed_flush_lsn >= '" + wal_lsn() + "'");
    Process& relay = start(flags);
    checker.witness_fault("the queue refuses one", [&] { return relay.count_logged("holding message") > 0; });
    wait_until("all have passed through the queue", [&] { return checker.collect() == 0 && sql.holds(all_confirmed); });
    return checker.finish();
  }
};

TEST_F(StrictOrder, WithoutItARefusedMessageIsOvertaken) {
  EXPECT_EQ(arrivals_around_a_refusal({}), (Numbers{1, 3, 2}));
}

TEST_F(StrictOrder, NothingOvertakesARefusedMessageOfItsKey) {
  EXPECT_EQ(arrivals_around_a_refusal(kStrict), range(1, 3));
}

TEST_F(StrictOrder, WithoutItAFullQueueStillLosesNothing) {
  EXPECT_EQ(through_a_full_queue({}, Order::kNone).failures(), "");
}

TEST_F(StrictOrder, AFullQueueGetsEachKeyInOrder) {
  EXPECT_EQ(through_a_full_queue(kStrict, Order::kWithinKey).failures(), "");
}

TEST_F(StrictOrder, OneMessageOfEachKeyIsInFlight) {
  constexpr std::size_t kKeys = 6;
  constexpr std::size_t kBodyBytes = 10'000;
  init();
  require_frequent_reports();
  Proxy proxy(broker.port());
  amqp_url = broker.url(name, {.port = proxy.port()});
  start(kStrict + Strings{"--heartbeat", "60s"});
  proxy.freeze();
  const std::size_t before = proxy.bytes_from_clients();
  const auto in_flight = [&] { return (proxy.bytes_from_clients() - before) / kBodyBytes; };
  // Two types and three ids, so both parts of the key matter.
  sql(kInsertEvents + "SELECT n % 2, n % 3, 'placed', to_jsonb(repeat('x', 10000)) FROM generate_series(1, 12) n");
  wait_until("every key has a message in flight", [&] { return in_flight() >= kKeys; });
  wait_until_reported();
  EXPECT_EQ(in_flight(), kKeys);
  proxy.thaw();
  wait_until_confirmed();
  EXPECT_EQ(depth(), 2 * kKeys);
}

TEST_F(StrictOrder, GoesWithHoldOnly) {
  init();
  for (const Strings& policy : {kParkInvalid, kParkUnroutable, Strings{"--on-unroutable", "drop"}}) {
    EXPECT_TRUE(exits(2, command(Strings{"run", "--drain"} + kStrict + policy), {"--strict-order", "hold"}));
  }
}

}  // namespace
}  // namespace outbox::test
