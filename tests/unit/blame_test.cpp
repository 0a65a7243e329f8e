#include "publisher/amqp/blame.h"

#include <gtest/gtest.h>
#include <array>

namespace outbox {
namespace {

Verdict closing(Blame& blame, std::uint16_t code, const std::vector<Ticket>& in_flight) {
  return blame.judge(code, in_flight).verdict;
}

TEST(Blame, AFailureOfTheBrokerIsAMessagesOnlyIfItRecursWithThatOneAlone) {
  for (const auto code : std::to_array<std::uint16_t>({501, 502, 541})) {
    Blame blame{false};
    EXPECT_EQ(closing(blame, code, {}), Verdict::suspect);
    EXPECT_EQ(closing(blame, code, {1}), Verdict::suspect);
    EXPECT_EQ(closing(blame, code, {1}), Verdict::harmful);
    EXPECT_EQ(closing(blame, code, {2, 3, 4}), Verdict::suspect);
    EXPECT_EQ(closing(blame, code, {2, 3, 4}), Verdict::suspect);
    EXPECT_EQ(closing(blame, code, {3}), Verdict::harmful);
    EXPECT_EQ(closing(blame, code, {4}), Verdict::harmful);
    EXPECT_EQ(closing(blame, code, {5}), Verdict::suspect);
  }
}

TEST(Blame, ARefusedAccessNeedsASecondLoginAndARowThatChoseTheExchange) {
  for (const bool from_row : {false, true}) {
    Blame blame{from_row};
    EXPECT_EQ(closing(blame, 541, {1}), Verdict::suspect);
    EXPECT_EQ(closing(blame, 403, {1}), Verdict::suspect);
    EXPECT_EQ(closing(blame, 403, {1}), from_row ? Verdict::rejected : Verdict::denied);
    EXPECT_EQ(closing(blame, 404, {2}), from_row ? Verdict::unroutable : Verdict::denied);
    EXPECT_EQ(closing(blame, 406, {3}), Verdict::rejected);
    EXPECT_EQ(closing(blame, 530, {3}), Verdict::denied);
  }
}

}  // namespace
}  // namespace outbox
