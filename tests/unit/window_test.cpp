#include "relay/window.h"

#include <gtest/gtest.h>

namespace outbox {
namespace {

constexpr Instant kNow{1h};

Ledger::Entry entry(Ticket ticket, std::optional<Verdict> refusal = {}) {
  return {.ticket = ticket, .stage = Ledger::Stage::in_flight, .refusal = refusal};
}

TEST(Window, AfterARefusalTheOldestGoesAloneAndLater) {
  Window window{{}};
  window.sent(entry(3), kNow);
  window.refused(entry(2, Verdict::route_refused), kNow);
  window.refused(entry(1, Verdict::route_refused), kNow);
  EXPECT_EQ(window.held(), 1);
  EXPECT_FALSE(window.opens_for(entry(1, Verdict::route_refused)));
  window.landed(entry(3));
  EXPECT_GT(window.opens_for(entry(1, Verdict::route_refused)), kNow);

  window.sent(entry(1, Verdict::route_refused), kNow);
  EXPECT_FALSE(window.opens_for(entry(2, Verdict::route_refused)));
  EXPECT_FALSE(window.opens_for(entry(4)));
}

TEST(Window, RetriesOverlapAgainAsTheySucceedButNotSuspects) {
  Window window{{}};
  for (Ticket ticket = 1; ticket <= 32; ++ticket) window.released(entry(ticket, Verdict::route_refused));
  window.sent(entry(33, Verdict::route_refused), kNow);
  EXPECT_TRUE(window.opens_for(entry(34, Verdict::route_refused)));
  EXPECT_FALSE(window.opens_for(entry(34, Verdict::suspect)));
  window.refused(entry(34, Verdict::route_refused), kNow);
  EXPECT_FALSE(window.opens_for(entry(34, Verdict::route_refused)));
}

TEST(Window, SuspectsOverlapAgainOnceTheCulpritIsKnown) {
  Window window{{}};
  window.identified_culprit();
  for (Ticket ticket = 1; ticket <= 4; ++ticket) window.released(entry(ticket, Verdict::suspect));
  for (Ticket ticket = 5; ticket <= 8; ++ticket) window.sent(entry(ticket, Verdict::suspect), kNow);
  EXPECT_TRUE(window.opens_for(entry(9, Verdict::suspect)));
  window.refused(entry(9, Verdict::suspect), kNow);
  window.released(entry(4, Verdict::suspect));
  for (Ticket ticket = 5; ticket <= 7; ++ticket) window.landed(entry(ticket, Verdict::suspect));
  EXPECT_FALSE(window.opens_for(entry(9, Verdict::suspect)));
}

TEST(Window, AMessageThatFailsTheBrokerIsTriedOnlyEveryFiveMinutes) {
  Window window{{}};
  window.refused(entry(1, Verdict::harmful), kNow);
  EXPECT_EQ(window.opens_for(entry(1, Verdict::harmful)), kNow + 5min);
}

TEST(Window, PacesToTheRate) {
  Window window{{.events_per_second = 10}};
  for (Ticket ticket = 1; ticket <= 20; ++ticket) window.sent(entry(ticket), kNow);
  EXPECT_EQ(window.opens_for(entry(21)), kNow + 2s - 5ms);
}

}  // namespace
}  // namespace outbox
