#include "cdc/slot/standing.h"
#include "cdc/slot/timelines.h"

#include "tests/unit/events.h"

namespace outbox {
namespace {

PositionRecord record_at_100(Lineage lineage = Lineage::own) {
  return {.armed = true,
          .position = Position{Lsn{100}, {Lsn{110}, {}, 3}},
          .lineage = lineage,
          .fork = Lsn{200},
          .counted_in = counting_of({})};
}

TEST(Standing, ASlotAheadIsAGapOnlyOnceArmed) {
  auto record = record_at_100();
  EXPECT_EQ(standing_of(Lsn{99}, record, {}), Standing::in_order);
  EXPECT_EQ(standing_of(Lsn{100}, record, {}), Standing::in_order);
  EXPECT_EQ(standing_of(Lsn{101}, record, {.history_covers = true}), Standing::moved);
  record.armed = false;
  EXPECT_EQ(standing_of(Lsn{101}, record, {}), Standing::suspicious);
  record.position.reset();
  EXPECT_EQ(standing_of(Lsn{101}, record, {}), Standing::unrecorded);
}

TEST(Standing, AFailoverExcusesASlotUpToTheForkUnlessSomethingMayHaveBeenParked) {
  auto record = record_at_100(Lineage::before_failover);
  EXPECT_EQ(standing_of(Lsn{200}, record, {}), Standing::excused);
  EXPECT_EQ(standing_of(Lsn{201}, record, {.history_covers = true}), Standing::moved);
  EXPECT_EQ(standing_of(Lsn{200}, record, {.parks = true}), Standing::moved);
  record.needs_resend = true;
  EXPECT_EQ(standing_of(Lsn{200}, record, {}), Standing::moved);
  EXPECT_EQ(standing_of(Lsn{200}, record, {.history_covers = true}), Standing::resend);
}

TEST(Standing, NothingIsSkippedOnTheWordOfAForeignRecordOrAnotherCount) {
  const auto foreign = record_at_100(Lineage::foreign);
  EXPECT_EQ((Comparison{standing_of(Lsn{50}, foreign, {}), foreign}.resume_point(Lsn{50}, {})), Position{Lsn{50}});
  const Comparison own{Standing::in_order, record_at_100()};
  EXPECT_EQ(own.resume_point(Lsn{50}, {}), record_at_100().position);
  for (const CaptureIdentity& other :
       {CaptureIdentity{.table_oid = 1}, CaptureIdentity{.membership_oid = 1}, CaptureIdentity{.message_prefix = "p"}})
    EXPECT_EQ(own.resume_point(Lsn{50}, other), Position{Lsn{100}});
}

TEST(Timelines, EndWhereTheHistoryFileSays) {
  const auto* history = "1\t0/3000158\tno recovery target specified\n\n3\t1/A0\tbefore 2026-01-31 08:00:00+00\n";
  EXPECT_EQ(parse_timeline_history(history), (TimelineEnds{{1, Lsn{0x3000158}}, {3, Lsn{0x1000000A0}}}));
}

}  // namespace
}  // namespace outbox
