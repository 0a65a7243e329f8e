#include "cdc/slot/position_check.h"
#include "cdc/catalog/timelines.h"

#include "tests/unit/events.h"

namespace outbox {
namespace {

PositionRecord record_at_100(Lineage lineage = Lineage::own) {
  return {.position = {Lsn{100}, {Lsn{110}, {}, 3}}, .lineage = lineage, .fork = Lsn{200}};
}

TEST(PositionVerdict, ASlotAheadIsAGap) {
  const auto record = record_at_100();
  EXPECT_EQ(judge_position(Lsn{99}, record, {}), PositionVerdict::in_order);
  EXPECT_EQ(judge_position(Lsn{100}, record, {}), PositionVerdict::in_order);
  EXPECT_EQ(judge_position(Lsn{101}, record, {.history_covers = true}), PositionVerdict::moved);
  EXPECT_EQ(judge_position(Lsn{101}, std::nullopt, {}), PositionVerdict::unrecorded);
}

TEST(PositionVerdict, AFailoverExcusesASlotUpToTheForkUnlessSomethingMayHaveBeenParked) {
  auto record = record_at_100(Lineage::before_failover);
  EXPECT_EQ(judge_position(Lsn{200}, record, {}), PositionVerdict::excused);
  EXPECT_EQ(judge_position(Lsn{201}, record, {.history_covers = true}), PositionVerdict::moved);
  EXPECT_EQ(judge_position(Lsn{200}, record, {.parks = true}), PositionVerdict::moved);
  record.needs_resend = true;
  EXPECT_EQ(judge_position(Lsn{200}, record, {}), PositionVerdict::moved);
  EXPECT_EQ(judge_position(Lsn{200}, record, {.history_covers = true}), PositionVerdict::resend);
}

TEST(PositionVerdict, NothingIsSkippedOnTheWordOfAForeignRecordOrAnotherCount) {
  const auto foreign = record_at_100(Lineage::foreign);
  EXPECT_EQ((PositionCheck{judge_position(Lsn{50}, foreign, {}), foreign}.resume_point(Lsn{50}, {})),
            Position{Lsn{50}});
  const PositionCheck own{PositionVerdict::in_order, record_at_100()};
  EXPECT_EQ(own.resume_point(Lsn{50}, {}), record_at_100().position);
  EXPECT_EQ(own.resume_point(Lsn{50}, "another prefix"), Position{Lsn{100}});
}

TEST(Timelines, EndWhereTheHistoryFileSays) {
  const auto* history = "1\t0/3000158\tno recovery target specified\n\n3\t1/A0\tbefore 2026-01-31 08:00:00+00\n";
  EXPECT_EQ(parse_timeline_history(history), (TimelineEnds{{1, Lsn{0x3000158}}, {3, Lsn{0x1000000A0}}}));
}

}  // namespace
}  // namespace outbox
