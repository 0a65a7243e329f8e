// The tests of this folder run a release and the current binary, and compare what they do. They hold no copy of
// the release's output, which could be edited to match. scripts/test-upgrade runs them.
#pragma once

#include <set>
#include <string>
#include <type_traits>

#include "tests/support/fixture.h"

namespace outbox::test {

// These throw unless scripts/test-upgrade has said where the release is.
std::string released_binary();
std::string released_file(const std::string& path);

template <typename Result>
struct Both {
  Result released;
  Result current;
};

// What a version offers, one item to a string.
using Facts = std::set<std::string>;

// Whether the current version has every fact of the release, which must have some. It may have more.
testing::AssertionResult keeps_all(const Both<Facts>& facts);

// A sandbox whose commands go to the release, until upgrade() is called.
class UpgradeTest : public RelayTest {
 protected:
  explicit UpgradeTest(const SandboxOptions& options = {}) : RelayTest(options) { relay_path = released_binary(); }

  // The flags are given again whenever the database changes hands.
  void init(const Strings& flags = {}) {
    settings = flags;
    Sandbox::init(flags);
  }
  // Later commands go to the current binary, whose `init` migrates what the release has stored, and may find a gap.
  void upgrade();
  // No schema serves both, so the release starts afresh with the slot.
  void downgrade();
  [[nodiscard]] std::int64_t schema_version();

  // Does the same with the release and then with the current binary. Later commands go to the current binary.
  template <typename Action>
  Both<std::invoke_result_t<Action>> with_both(const Action& action) {
    downgrade();
    auto released = action();
    upgrade();
    return {std::move(released), action()};
  }

  // rewind() puts the slot back to where it was at bookmark(). Both versions can so read the very same commits through
  // a slot of the same name, and their messages need no allowance for LSNs, times or ids.
  void bookmark() { copy_slot(slot, slot + "_bookmark"); }
  void rewind();

  // Runs the rewound backlog into the parked table, by way of a routing key that no queue has.
  void park_backlog(const Strings& flags = {});

  Strings settings;

 private:
  Outcome init_database();
  void copy_slot(const std::string& from, const std::string& to);
};

}  // namespace outbox::test
