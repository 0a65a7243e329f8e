// The two versions can be each other's standby, so an upgrade and its roll-back need no pause in the writing.
#include <csignal>

#include "tests/support/checker.h"
#include "tests/upgrade/versions.h"

namespace outbox::test {
namespace {

class RollingUpgrade : public UpgradeTest {
 protected:
  // Hands the slot from the release to the current binary and back, under writes. `signal` ends each active relay.
  Verdict there_and_back(int signal) {
    init();
    Process* active = &start();
    Checker checker(*this);
    for (const std::string& successor : {relay_binary(), released_binary()}) {
      relay_path = successor;
      Process& standby = spawn({"run"});
      standby.wait_for_log("waiting as a standby");
      wait_for_deliveries();
      active->signal(signal);
      checker.witness_fault("the standby takes over",
                            [&] { return !active->running() && standby.count_logged("streaming from slot") > 0; });
      active = &standby;
    }
    wait_for_deliveries();
    return checker.finish();
  }

 private:
  void wait_for_deliveries() {
    const std::size_t wanted = depth() + 50;
    wait_until("the active relay delivers", [&] { return depth() >= wanted; });
  }
};
FOR_EACH_PLUGIN(RollingUpgrade);

TEST_P(RollingUpgrade, CleanStopsLoseAndRepeatNothing) {
  const Verdict verdict = there_and_back(SIGTERM);
  EXPECT_EQ(verdict.failures(), "");
  EXPECT_EQ(verdict.duplicates, 0U);
}

TEST_P(RollingUpgrade, KillsLoseNothing) { EXPECT_EQ(there_and_back(SIGKILL).failures(), ""); }

}  // namespace
}  // namespace outbox::test
