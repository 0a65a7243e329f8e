// Each key keeps its order with no flags, and what the settings for order change.
#include <csignal>

#include "tests/support/checker.h"
#include "tests/support/fixture.h"
#include "tests/support/json.h"
#include "tests/support/monitor.h"
#include "tests/support/parking.h"
#include "tests/support/proxy.h"

namespace outbox::test {
namespace {

const Strings kKeysPass = {"--strict-order=false"};
const Strings kNoKey = {"--ordering-key", ""};

class Ordering : public SandboxTest {
 protected:
  // The queue "full" refuses the events "paid". kQueue has those "placed".
  void init_with_a_full_queue() {
    init_for_placed_only(*this);
    declare_queue("full", "order.paid");
    limit_full_queue(*this, 0);
  }

  // A slow consumer makes room in a full queue again and again.
  Verdict through_a_full_queue(const Strings& flags, Order order) {
    EXPECT_TRUE(exits(0, command({"init", "--plugin", plugin})));
    declare_queue(kQueue, "#", R"({"x-max-length": 20, "x-overflow": "reject-publish"})");
    Checker checker(*this, {.order = order, .most_events = 20, .keys = 30});
    checker.wait_for_commits(300);
    checker.stop_writing();
    const std::string all_sent = "(" + slot_query("confirmed_flush_lsn >= '" + wal_lsn() + "'") +
                                 ") AND NOT EXISTS (SELECT FROM outbox_relay.deferred)";
    Process& relay = start(flags);
    checker.witness_fault("the queue refuses one", [&] { return relay.count_logged("nacked it") > 0; });
    wait_until("all have passed through the queue", [&] { return checker.collect() == 0 && sql.holds(all_sent); });
    return checker.finish();
  }

  // Leads the next relay's messages through the result.
  Proxy& slow_link(Duration delay) {
    link_.emplace(broker.port()).delay(delay);
    amqp_url = broker.url(name, {.port = link_->port()});
    return *link_;
  }

  void insert_run(int aggregate, int first, int last) {
    sql(kInsertEvents + "SELECT 'order', " + std::to_string(aggregate) +
        ", 'placed', to_jsonb(n) FROM generate_series(" + std::to_string(first) + ", " + std::to_string(last) + ") n");
  }

 private:
  std::optional<Proxy> link_;
};

TEST_F(Ordering, AFullQueueGetsEachKeyInOrderWithNoFlags) {
  EXPECT_EQ(through_a_full_queue({}, Order::kWithinKey).failures(), "");
}

TEST_F(Ordering, AndAlsoIfKeysMayPass) { EXPECT_EQ(through_a_full_queue(kKeysPass, Order::kWithinKey).failures(), ""); }

TEST_F(Ordering, AndAlsoIfTheRelayHolds) { EXPECT_EQ(through_a_full_queue(kHold, Order::kWithinKey).failures(), ""); }

TEST_F(Ordering, WithNoKeyAFullQueueStillLosesNothing) {
  EXPECT_EQ(through_a_full_queue(kNoKey, Order::kNone).failures(), "");
}

TEST_F(Ordering, ARefusedEventKeepsItsKeyBehindItAcrossRoutesRestartsAndATakeover) {
  init_with_a_full_queue();
  insert_for(*this, 1, 1, "paid");
  insert_for(*this, 1, 2);
  insert_for(*this, 2, 3);
  EXPECT_EQ(numbers(drain()), Numbers{3});
  Process& first = start();
  spawn({"run"}).wait_for_log("waiting as a standby");
  insert_for(*this, 1, 4);
  wait_until_confirmed();
  first.signal(SIGKILL);
  insert_for(*this, 1, 5);
  insert_for(*this, 2, 6);
  EXPECT_EQ(numbers(take(1)), Numbers{6});
  wait_until_confirmed();
  EXPECT_EQ(deferred(*this), (Numbers{1, 2, 4, 5}));

  limit_full_queue(*this, -1);
  insert_for(*this, 1, 7);
  EXPECT_EQ(numbers(take(4)), (Numbers{2, 4, 5, 7}));
  EXPECT_EQ(numbers(take_all("full")), Numbers{1});
}

TEST_F(Ordering, EventsWaitBehindAParkedOneAndFollowWhenItIsRetriedOrDiscarded) {
  init();
  const Monitor monitor;
  start(monitor.flags());
  Strings invalid;
  for (const int key : range(1, 3)) {
    invalid.push_back(insert_for(*this, key, key * 10, "placed", {{"headers", kForbiddenHeader.at("headers")}}));
    insert_run(key, key * 10 + 1, key * 10 + 2);
  }
  insert_for(*this, 4, 40);
  EXPECT_EQ(numbers(take(1)), Numbers{40});

  monitor.wait_for("waiting_messages", 6);
  EXPECT_EQ(monitor["waiting_keys"], 3);
  EXPECT_GT(monitor["oldest_waiting_age_seconds"], 0);
  EXPECT_EQ(monitor["blocking_entry"], std::stod(parked(*this, "entry").at(0)));
  EXPECT_EQ(monitor["ready"], 1);
  EXPECT_EQ((Strings{status("waiting_messages"), status("waiting_keys"), status("blocking_message_id")}),
            (Strings{"6", "3", invalid[0]}));
  for (const std::string verb : {"status", "check"})
    EXPECT_TRUE(
        exits(0, command({verb}), {"6 events of 3 keys", status("waiting_since"), "parked message " + invalid[0]}));
  EXPECT_EQ(json_at(command({"parked", "list", "--deferred", "--json"}).out, "/5/waits_for"), invalid[2]);

  sql("UPDATE outbox_relay.parked SET fields = fields - 'headers' WHERE message_id = '" + invalid[0] + "'");
  ASSERT_TRUE(exits(0, command({"parked", "retry", invalid[0]})));
  EXPECT_EQ(numbers(take(3)), range(10, 12));
  ASSERT_TRUE(exits(0, command({"parked", "discard", invalid[1]})));
  EXPECT_EQ(numbers(take(2)), range(21, 22));
  sql("DELETE FROM outbox_relay.parked");
  insert_for(*this, 3, 33);
  EXPECT_EQ(numbers(take(3)), range(31, 33));
  monitor.wait_for("waiting_keys", 0);
}

TEST_F(Ordering, ATemplateChoosesTheKeyAndWithoutOneNothingWaits) {
  init_with_a_full_queue();
  sql("ALTER TABLE outbox ADD tenant text");
  const auto sent_with = [&](const Strings& flags) {
    insert_for(*this, 1, 1, "paid", {{"tenant", "'a'"}});
    insert_for(*this, 1, 2, "placed", {{"tenant", "'b'"}});
    insert_for(*this, 2, 3, "placed", {{"tenant", "'a'"}});
    const Messages messages = drain(flags);
    EXPECT_TRUE(exits(0, command({"parked", "discard", "--deferred", "--all"})));
    return numbers(messages);
  };
  EXPECT_EQ(sent_with({}), Numbers{3});
  EXPECT_EQ(sent_with({"--ordering-key", "{tenant}"}), Numbers{2});
  EXPECT_EQ(sent_with(kNoKey), range(2, 3));
  EXPECT_EQ(sent_with({"--column", "aggregate_id="}), range(2, 3));
  EXPECT_TRUE(exits(2, command({"run", "--ordering-key", "{tennant}"}), {"--ordering-key", "tennant"}));
  EXPECT_TRUE(exits(0, command({"check", "--ordering-key", "tenant"}), {"one key for all"}));
}

TEST_F(Ordering, EveryCombinationOfPoliciesIsAllowed) {
  init();
  for (const std::string policy : {"hold", "defer", "park", "drop"}) {
    insert();
    EXPECT_EQ(drain({"--strict-order", "--on-invalid", "park", "--on-unroutable", policy}).size(), 1U);
  }
}

TEST_F(Ordering, OnlyWithTheFlagDoOtherKeysPassAnEventThatWaitsForItsOwn) {
  init();
  slow_link(50ms);
  for (const Strings& flags : {Strings{}, kKeysPass}) {
    insert_run(1, 1, 3);
    insert_run(2, 4, 4);
    const Numbers arrived = numbers(drain(flags));
    EXPECT_EQ(arrived == range(1, 4), flags.empty());
    EXPECT_EQ(arrived.back(), flags.empty() ? 4 : 3);
  }
}

TEST_F(Ordering, OneBusyKeyDoesNotStarveTheRestIfKeysMayPass) {
  init();
  insert_run(1, 1, 3000);
  insert_run(2, 0, 0);
  Proxy& link = slow_link(100ms);
  start(kKeysPass + Strings{"--max-in-flight", "100"});
  Numbers arrived;
  while (std::ranges::count(arrived, 0) == 0) arrived.push_back(numbers(take(1)).at(0));
  EXPECT_LT(arrived.size(), 1000U);
  link.delay(0ms);
  for (const int number : numbers(take(3001 - arrived.size()))) arrived.push_back(number);
  std::erase(arrived, 0);
  EXPECT_EQ(arrived, range(1, 3000));
}

TEST_F(Ordering, AStopRepeatsNothingAlthoughKeysHavePassedALongLine) {
  init();
  insert_run(1, 1, 1000);
  insert_run(2, 0, 0);
  Proxy& link = slow_link(100ms);
  Process& relay = start(kKeysPass + Strings{"--grace-period", "8s"});
  Numbers arrived;
  while (std::ranges::count(arrived, 0) == 0) arrived.push_back(numbers(take(1)).at(0));
  ASSERT_TRUE(exits(0, relay.stop(), {"stay deferred"}));
  link.delay(0ms);
  for (const int number : numbers(drain())) arrived.push_back(number);
  EXPECT_EQ(std::erase(arrived, 0), 1U);
  EXPECT_EQ(arrived, range(1, 1000));
}

TEST_F(Ordering, FallingBehindBecauseOfKeysIsSaidEverywhere) {
  init();
  const Monitor monitor;
  insert_run(1, 1, 3000);
  Proxy& link = slow_link(20ms);
  Process& relay = start(monitor.flags());
  const Strings settings = {"--strict-order=false", "--ordering-key"};
  monitor.wait_for("limited_by_keys", 1);
  EXPECT_GT(monitor["key_wait_seconds_total"], 1);
  EXPECT_EQ(monitor["ready"], 1);
  wait_until("status has it", [&] { return mentions(status("slow_cause"), settings); });
  EXPECT_EQ(status("stall_cause"), "null");
  EXPECT_TRUE(mentions(relay.err(), settings));
  EXPECT_TRUE(exits(0, command({"check"}), settings));

  link.delay(0ms);
  monitor.wait_for("limited_by_keys", 0);
  wait_until("status has forgotten it", [&] { return status("slow_cause") == "null"; });
}

TEST_F(Ordering, OneMessageOfEachKeyIsInFlight) {
  constexpr std::size_t kKeys = 6;
  constexpr std::size_t kBodyBytes = 10'000;
  init();
  require_frequent_reports();
  Proxy proxy(broker.port());
  amqp_url = broker.url(name, {.port = proxy.port()});
  start({"--heartbeat", "60s"});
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

}  // namespace
}  // namespace outbox::test
