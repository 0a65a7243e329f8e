#include "cdc/admin/diagnosis.h"

#include "tests/unit/events.h"

namespace outbox {
namespace {

TEST(Diagnosis, AFirstStartAndAHealthySlotAreNoGap) {
  EXPECT_EQ(diagnose("s", {}).slot, SlotCondition::never_made);
  EXPECT_EQ(diagnose("s", {}).gap, std::nullopt);
  const auto healthy = diagnose("s", {.slot = Slot{}, .has_record = true});
  EXPECT_EQ(healthy.slot, SlotCondition::readable);
  EXPECT_EQ(healthy.coverage, Coverage::complete);
  EXPECT_EQ(healthy.gap, std::nullopt);
}

TEST(Diagnosis, ALostSlotLeavesHistoryOfUse) {
  const auto gone = diagnose("s", {.has_record = true});
  EXPECT_EQ(gone.gap, "slot s existed and is gone");
  EXPECT_EQ(gone.coverage, Coverage::complete);
  EXPECT_FALSE(gone.slot_is_useless());
  const auto invalidated = diagnose("s", {.slot = Slot{.name = "s", .lost = true}});
  EXPECT_EQ(invalidated.gap,
            "PostgreSQL has invalidated slot s (wal_removed: it retained more than max_slot_wal_keep_size)");
  EXPECT_EQ(invalidated.coverage, Coverage::complete);
  EXPECT_TRUE(invalidated.slot_is_useless());
}

TEST(Diagnosis, ABrokenCaptureLeavesHolesWhateverBecameOfTheSlot) {
  Evidence evidence{.slot = Slot{}, .has_record = true, .broken_capture = "renamed"};
  EXPECT_EQ(diagnose("s", evidence).gap, "renamed");
  EXPECT_EQ(diagnose("s", evidence).coverage, Coverage::has_holes);
  EXPECT_FALSE(diagnose("s", evidence).slot_is_useless());
  evidence.slot.reset();
  EXPECT_EQ(diagnose("s", evidence).gap, "slot s existed and is gone");
  EXPECT_EQ(diagnose("s", evidence).coverage, Coverage::has_holes);
}

TEST(Diagnosis, AMovedSlotIsKeptAndSoIsItsHistory) {
  const auto moved = diagnose("s", {.slot = Slot{}, .has_record = true, .moved_slot = "moved"});
  EXPECT_EQ(moved.gap, "moved");
  EXPECT_TRUE(moved.keeps_slot());
  EXPECT_EQ(moved.coverage, Coverage::complete);
}

TEST(Diagnosis, TwoGapsAreBothNamed) {
  EXPECT_EQ(diagnose("s", {.slot = Slot{}, .has_record = true, .broken_capture = "renamed", .moved_slot = "moved"}).gap,
            "moved; also, renamed");
}

TEST(Diagnosis, ASlotWithoutItsPublicationCanNeverBeRead) {
  const auto orphaned = diagnose("s", {.slot = Slot{}, .lacks_publication = true});
  EXPECT_TRUE(orphaned.slot_is_useless());
  EXPECT_EQ(orphaned.coverage, Coverage::has_holes);
}

}  // namespace
}  // namespace outbox
