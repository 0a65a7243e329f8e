// An event that no queue wants blocks nobody, and still comes first once one does.
#include "tests/support/fixture.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

class Unwanted : public SandboxTest {
 protected:
  void SetUp() override { init_for_placed_only(*this); }

  // Event n is for aggregate n % 20. `type` is an SQL expression of n.
  void insert_for_twenty(int first, int last, const std::string& type) {
    sql(kInsertEvents + "SELECT 'order', n % 20, " + type + ", to_jsonb(n) FROM generate_series(" +
        std::to_string(first) + ", " + std::to_string(last) + ") n");
  }

  static void expect_each_key_in_order(const Numbers& arrived) {
    std::map<int, int> last;
    for (const int number : arrived) EXPECT_LT(std::exchange(last[number % 20], number), number);
  }
};

TEST_F(Unwanted, HoldsBackNothingOfAHealthyQueue) {
  insert_for_twenty(1, 20, "'placed'");
  insert_for_twenty(21, 40, "'viewed'");
  insert_for_twenty(41, 220, "'placed'");
  Numbers expected = range(1, 220);
  expected.erase(expected.begin() + 20, expected.begin() + 40);
  EXPECT_EQ(numbers(drain()), expected);
  EXPECT_EQ(deferred(*this), range(21, 40));
  EXPECT_EQ(status("waiting_messages"), "0");

  insert_for_twenty(221, 240, "'placed'");
  EXPECT_EQ(numbers(drain()), range(221, 240)) << "after a restart";
}

TEST_F(Unwanted, ReachesANewQueueBeforeTheNewerEventsOfItsKey) {
  start();
  insert_for_twenty(1, 200, "CASE n / 20 % 2 WHEN 0 THEN 'viewed' ELSE 'liked' END");
  wait_until_deferred(*this, 200);
  declare_queue("all", "#");
  insert_for_twenty(201, 300, "CASE n / 20 % 2 WHEN 0 THEN 'placed' ELSE 'viewed' END");
  expect_each_key_in_order(numbers(take(300, "all")));
  wait_until_deferred(*this, 0);
  EXPECT_EQ(depth("all"), 0U);
}

TEST_F(Unwanted, HoldsUpNobodyThatWaitedWithItBehindARefusedEvent) {
  declare_queue("full", "order.paid");
  limit_full_queue(*this, 0);
  insert_for_twenty(1, 120, "(ARRAY['paid', 'viewed', 'placed', 'viewed', 'placed', 'liked'])[(n - 1) / 20 + 1]");
  EXPECT_EQ(drain(), Messages{});
  limit_full_queue(*this, -1);
  start();
  expect_each_key_in_order(numbers(take(40)));
  wait_until_deferred(*this, 60);
}

TEST_F(Unwanted, BlocksItsKeyOnceAQueueWantsItButRefusesIt) {
  insert_for(*this, 1, 1, "viewed");
  drain();
  declare_queue("full", "order.viewed");
  limit_full_queue(*this, 0);
  insert_for(*this, 1, 2);
  EXPECT_EQ(drain(), Messages{});
  EXPECT_EQ(status("blocking_message_id"), id_of(1));
  limit_full_queue(*this, -1);
  start();
  EXPECT_EQ(numbers(take(1)), Numbers{2});
  EXPECT_EQ(numbers(take_all("full")), Numbers{1});
}

TEST_F(Unwanted, ThatIsParkedKeepsOnlyItsOwnRouteBehindIt) {
  insert_for(*this, 1, 1, "viewed");
  insert_for(*this, 1, 2);
  EXPECT_EQ(numbers(drain(kParkUnroutable)), Numbers{2});
  declare_queue(kQueue, "order.viewed");
  insert_for(*this, 1, 3, "viewed");
  EXPECT_EQ(drain(kParkUnroutable), Messages{});
  EXPECT_TRUE(exits(1, command({"parked", "retry", id_of(3)}), {"1 messages were not sent"}));
  EXPECT_EQ(numbers(deliver({"parked", "retry", "--all"})), (Numbers{1, 3}));
}

TEST_F(Unwanted, KeepsAParkedEventOfItsKeyFromBeingRetriedOnlyIfThatHasItsRoute) {
  insert_for(*this, 1, 1, "viewed");
  insert_for(*this, 1, 2, "placed", {{"headers", kForbiddenHeader.at("headers")}});
  insert_for(*this, 1, 3, "viewed", {{"headers", kForbiddenHeader.at("headers")}});
  drain();
  sql("UPDATE outbox_relay.parked SET fields = fields - 'headers'");
  declare_queue(kQueue, "order.viewed");
  EXPECT_TRUE(exits(1, command({"parked", "retry", "--all"}), {"1 messages were not sent"}));
  EXPECT_EQ(numbers(take_all()), Numbers{2});
}

TEST_F(Unwanted, WithARouteForEachEventStillLetsItsKeyPass) {
  sql(kInsertEvents + "SELECT 'order', 1, 'viewed' || n, to_jsonb(n) FROM generate_series(1, 50) n");
  sql(kInsertEvents + "SELECT 'order', 1, 'placed', to_jsonb(n) FROM generate_series(101, 700) n");
  start();
  EXPECT_EQ(numbers(take(600)), range(101, 700));
  declare_queue("all", "#");
  insert_for(*this, 1, 51);
  EXPECT_EQ(numbers(take(51, "all")), range(1, 51));
}

}  // namespace
}  // namespace outbox::test
