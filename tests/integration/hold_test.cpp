#include <algorithm>

#include "tests/support/fixture.h"
#include "tests/support/parking.h"

namespace outbox::test {
namespace {

class Hold : public RelayTest {
 protected:
  // Leaves kQueue bound to "order.placed" only.
  void init_with_a_narrow_binding() {
    ASSERT_TRUE(exits(0, command({"init", "--plugin", plugin})));
    declare_queue(kQueue, "order.placed");
  }
};
FOR_ONE_PLUGIN(Hold);

TEST_P(Hold, AReturnedMessageWaitsForItsBinding) {
  init_with_a_narrow_binding();
  require_frequent_reports();
  insert(5);
  insert(1, "paid");
  insert(50);
  Process& relay = start(kHold);
  const std::string notice = "holding message " + id_of(6);
  relay.wait_for_log(notice);
  wait_until_reported();
  const std::uint64_t held_at = confirmed_lsn();
  EXPECT_TRUE(mentions(relay.err(), {"order.paid", "bind"}));

  declare_queue("paid", "order.paid");
  wait_until_confirmed();
  const Messages paid = take_all("paid");
  ASSERT_EQ(numbers(paid), Numbers{6});
  EXPECT_LE(held_at, parse_lsn(paid[0].lsn()));
  Numbers neighbours = range(1, 56);
  std::erase(neighbours, 6);
  EXPECT_EQ(numbers(take_all()), neighbours);
  EXPECT_EQ(relay.count_logged(notice), 1U);
}

TEST_P(Hold, ANackedMessageIsRetriedAloneUntilThereIsRoom) {
  init();
  declare_queue("full", "order.paid", R"({"x-max-length": 1, "x-overflow": "reject-publish"})");
  insert(2, "paid");
  insert(50);
  Process& relay = start(kHold);
  const std::string notice = "holding message " + id_of(2);
  relay.wait_for_log(notice);
  // kQueue accepts every attempt that the full queue refuses, and so counts the retries.
  Numbers seen;
  while (std::ranges::count(seen, 2) < 3) seen.push_back(numbers(take(1))[0]);
  const std::uint64_t held_at = confirmed_lsn();

  EXPECT_EQ(numbers(take(1, "full")), Numbers{1});
  wait_until_confirmed();
  const Messages late = take_all("full");
  ASSERT_EQ(numbers(late), Numbers{2});
  EXPECT_LE(held_at, parse_lsn(late[0].lsn()));
  for (const int number : numbers(take_all())) seen.push_back(number);
  EXPECT_LT(std::erase(seen, 2), 20U) << "retried without back-off";
  std::erase(seen, 1);
  EXPECT_EQ(seen, range(3, 52));
  EXPECT_EQ(relay.count_logged(notice), 1U);
}

TEST_P(Hold, DrainGivesUpAndLosesNothing) {
  init_with_a_narrow_binding();
  insert(1, "paid");
  EXPECT_TRUE(exits(1, command(Strings{"run", "--drain", "--timeout", "1s"} + kHold), {id_of(1)}));
  declare_queue(kQueue, "#");
  EXPECT_EQ(numbers(drain()), Numbers{1});
}

}  // namespace
}  // namespace outbox::test
