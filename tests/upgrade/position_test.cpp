// The release moves a slot without recording its position, and does not know the table of positions.
#include "tests/upgrade/versions.h"

namespace outbox::test {
namespace {

class PositionUpgrade : public UpgradeTest {};
FOR_EACH_PLUGIN(PositionUpgrade);

TEST_P(PositionUpgrade, TheVersionsTakeTurnsWithoutAGapUntilTheSlotIsArmed) {
  init();
  upgrade();
  init();
  for (int number = 1; number <= 4; ++number) {
    number % 2 == 1 ? upgrade() : downgrade();
    insert();
    EXPECT_EQ(numbers(drain()), Numbers{number});
    init();
  }
  upgrade();
  EXPECT_TRUE(exits(0, command({"run", "--drain"}), {"was moved", "0.1.0"}));

  init({"--detect-moves"});
  init({"--detect-moves=false"});
  downgrade();
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{5});
  upgrade();
  EXPECT_TRUE(exits(0, command({"run", "--drain"})));
}

TEST_P(PositionUpgrade, TheReleaseRunsOnBesideAnArmedSlot) {
  init();
  Process& released = start(kFrequentChecks);
  const std::string old_slot = std::exchange(slot, name + "_new");
  upgrade();
  init();
  EXPECT_EQ(status("armed"), "true");
  slot = old_slot;
  insert();
  EXPECT_EQ(numbers(take(1)), Numbers{1});
  EXPECT_TRUE(exits(0, released.stop()));
  downgrade();
  EXPECT_TRUE(exits(0, command({"check"})));
}

TEST_P(PositionUpgrade, ATeardownByTheReleaseLeavesNoPositionForTheNextSlot) {
  upgrade();
  init();
  drain();
  downgrade();
  ASSERT_TRUE(exits(0, command({"teardown", "--yes"})));
  init();
  upgrade();
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{1});
  init();
  ASSERT_TRUE(exits(0, command({"teardown", "--yes"})));
  EXPECT_TRUE(sql.holds("to_regnamespace('outbox_relay') IS NULL"));
}

TEST_P(PositionUpgrade, TheReleaseRefusesASlotForAsLongAsItHasDeferredEvents) {
  upgrade();
  init({"--detect-moves=false"});
  insert();
  drain({"--on-unroutable", "defer", "--exchange", "amq.direct"});
  downgrade();
  EXPECT_TRUE(exits(3, command({"run", "--drain"}), {"deferred events"}));
  EXPECT_TRUE(exits(1, command({"teardown", "--yes"}), {"deferred events"}));
  command({"init", "--accept-gap"});
  EXPECT_TRUE(exits(3, command({"run", "--drain"}), {"deferred events"}));
  upgrade();
  EXPECT_EQ(numbers(drain()), Numbers{1});
  downgrade();
  insert();
  EXPECT_EQ(numbers(drain()), Numbers{2});
}

}  // namespace
}  // namespace outbox::test
