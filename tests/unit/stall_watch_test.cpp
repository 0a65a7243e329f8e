#include "cdc/source/stall_watch.h"

#include "tests/unit/events.h"

namespace outbox {
namespace {

class StallWatching : public testing::Test {
 protected:
  using enum SenderState::Activity;

  StallWatching() { watch.observe_stream(1, Lsn{100}); }

  /// Checks every five seconds, and gives the trouble at the end.
  std::string after(Duration span, SenderState::Activity activity, Lsn flushed = Lsn{200}) {
    for (const auto end = now + span; now <= end; now += 5s) watch.observe_sender({flushed, activity, "Event"}, now);
    return watch.stall_cause();
  }

  Instant now{1h};
  StallWatch watch{10s};
};

TEST_F(StallWatching, AStreamThatHasAllIsNotStalled) {
  EXPECT_EQ(after(1h, awaiting_wal, Lsn{100}), "");
  EXPECT_EQ(after(1h, awaiting_wal, Lsn{8192}), "") << "half a record is flushed";
}

TEST_F(StallWatching, ASenderThatWaitsIsStalledUntilTheStreamMoves) {
  EXPECT_EQ(after(5s, waiting), "");
  EXPECT_THAT(after(0s, waiting), HasSubstr("stuck at LSN 0/64"));
  EXPECT_THAT(after(10min, working), HasSubstr("stuck"));
  watch.observe_stream(2, Lsn{100});
  EXPECT_EQ(watch.stall_cause(), "");
  EXPECT_THAT(after(10s, awaiting_wal), HasSubstr("Event"));
}

TEST_F(StallWatching, ALongDecodeIsOnlyExplainedAfterMinutes) {
  for (int round = 0; round < 20; ++round) EXPECT_EQ(after(0s, working) + after(0s, waiting), "");
  EXPECT_EQ(after(1min, working), "");
  EXPECT_TRUE(watch.is_decoding());
  EXPECT_THAT(after(1min, working), HasSubstr("decoding"));
}

TEST(StallNotices, AreGivenOnceATroubleHasLastedAndTakenBackAtOnce) {
  const Instant start{1h};
  StallNotice notice;
  EXPECT_EQ(notice.due(), Instant::max());
  notice.hear({"connecting"}, start);
  EXPECT_EQ(notice.tell(start + 999ms).cause, "");
  notice.hear({"refused"}, start + 999ms);
  EXPECT_EQ(notice.due(), start + 1s);
  const auto stall = notice.tell(start + 3s);
  EXPECT_EQ(stall.cause, "refused");
  EXPECT_EQ(stall.lasted, 3s);
  EXPECT_EQ(notice.due(), Instant::max());
  notice.hear({"held"}, start + 3s);
  EXPECT_EQ(notice.due(), start + 4s);
  notice.hear({""}, start + 3s);
  EXPECT_LE(notice.due(), start);
  EXPECT_EQ(notice.tell(start + 3s).cause, "");
}

}  // namespace
}  // namespace outbox
