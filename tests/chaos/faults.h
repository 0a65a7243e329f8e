#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tests/chaos/stage.h"

namespace outbox::test {

using Action = std::function<void()>;

// What a fault breaks, which decides what else can strike while it is in force.
enum class Part {
  kRelay,
  kDatabase,
  kDatabaseLink,
  kBroker,  // or another destination, or the link to it
  kSlot,    // it changes hands or is moved, by a procedure that a second fault would derail
};

struct Fault {
  std::string name;
  unsigned weight;
  Part part;
  // Breaks something, shows the checker that it did, calls `meanwhile`, and mends it. It does not wait for the relay to
  // recover. A fault of Part::kSlot ignores `meanwhile`.
  void (*strike)(Stage&, const Action& meanwhile);
};

// For one of kDestinations.
const std::vector<Fault>& fault_kinds(const std::string& destination);

}  // namespace outbox::test
