#include "cdc/store/record_pacer.h"

#include "tests/unit/events.h"

namespace outbox {
namespace {

class RecordPacing : public testing::Test {
 protected:
  static Position at(std::uint64_t lsn, std::uint64_t commit = 0, std::uint64_t events = 0) {
    return {Lsn{lsn}, {Lsn{commit}, {}, events}};
  }

  Instant deadline() const {
    Wait wait;
    pacer.watch(wait);
    return wait.deadline();
  }

  /// Records `position` when the pacer asks for it, and gives how long that was after the last write.
  Clock::duration record(const Position& position) {
    const auto began = now;
    if (!pacer.next_write(position, now)) {
      EXPECT_FALSE(pacer.next_write(position, deadline() - 1ns));
      now = deadline();
      EXPECT_TRUE(pacer.next_write(position, now));
    }
    EXPECT_LE(pacer.reportable(), std::max(Lsn{100}, last_)) << "the slot must not hear it before it is written";
    pacer.written({last_ = position.lsn}, now);
    return now - began;
  }

  Instant now{1h};
  RecordPacer pacer{{.resume = at(100), .slot = Lsn{100}, .jitter_seed = 1}};

 private:
  Lsn last_;
};

TEST_F(RecordPacing, WritesAtOnceAndThenByWhatHasHappened) {
  EXPECT_EQ(record(at(100)), 0s);
  EXPECT_EQ(deadline(), Instant::max());
  EXPECT_EQ(record(at(100, 110, 1)), 200ms);
  EXPECT_EQ(record(at(120, 110, 1)), 200ms) << "the end of the transaction";
  EXPECT_EQ(record(at(120 + 65'536, 110, 1)), 1min);
  EXPECT_EQ(record(at(121 + 2 * 65'536, 110, 1)), 1s);
  EXPECT_EQ(pacer.reportable(), Lsn{121 + 2 * 65'536});
}

TEST_F(RecordPacing, KeepsTheOrdinalThatItResumedFrom) {
  pacer = RecordPacer{{.resume = at(100, 150, 7), .slot = Lsn{50}}};
  EXPECT_EQ(pacer.reportable(), Lsn{50});
  EXPECT_EQ(pacer.next_write(at(140), now), at(140, 150, 7));
}

TEST_F(RecordPacing, RecordsNothingBehindTheSlotWhileHistoryIsSentAgain) {
  pacer = RecordPacer{{.resume = at(50), .slot = Lsn{100}}};
  EXPECT_FALSE(pacer.next_write(at(90, 80, 1), now + 1h));
  EXPECT_TRUE(pacer.next_write(at(100, 80, 1), now + 1h));
}

TEST_F(RecordPacing, TheSlotWaitsWhileWritesFail) {
  record(at(100));
  const auto first_attempt = now += 1s;
  for (int attempt = 0; attempt < 6; ++attempt, now = deadline()) {
    ASSERT_TRUE(pacer.next_write(at(120, 110, 1), now));
    pacer.failed({Fault::config, "denied"}, now);
    EXPECT_GE(deadline() - now, 200ms);
    EXPECT_LE(deadline() - now, 2s);
  }
  EXPECT_EQ(pacer.reportable(), Lsn{100});
  EXPECT_EQ(pacer.waiting_since(), first_attempt);
  record(at(120, 110, 1));
  EXPECT_EQ(pacer.waiting_since(), std::nullopt);
  EXPECT_THROW(pacer.failed({Fault::gap, "gap"}, now), Error);
}

TEST_F(RecordPacing, AsksAgainUntilTheStandbysHaveTheRecord) {
  ASSERT_TRUE(pacer.next_write(at(120, 110, 1), now));
  pacer.written({{}, "standby"}, now);
  EXPECT_EQ(pacer.reportable(), Lsn{100});
  EXPECT_EQ(pacer.waiting_since(), now);
  EXPECT_EQ(record(at(120, 110, 1)), 200ms);
  EXPECT_EQ(pacer.reportable(), Lsn{120});
}

TEST_F(RecordPacing, AStopWritesAtOnceAndTriesOnce) {
  record(at(100));
  pacer.hurry();
  ASSERT_EQ(pacer.next_write(at(101), now), at(101));
  EXPECT_FALSE(pacer.has_finished());
  auto failing = pacer;
  failing.failed({Fault::temporary, "gone"}, now);
  EXPECT_TRUE(failing.has_finished());
  EXPECT_EQ(failing.reportable(), Lsn{100});
  pacer.written({Lsn{101}}, now);
  EXPECT_TRUE(pacer.has_finished());
}

}  // namespace
}  // namespace outbox
