// Which faults a seed leads to, and which of them overlap.
#pragma once

#include <cstddef>
#include <random>
#include <vector>

#include "tests/chaos/faults.h"

namespace outbox::test {

enum class Overlap {
  kNone,
  kInForce,     // the second fault strikes before the first is mended
  kRecovering,  // it strikes just after, without waiting for the relay
};

// What strikes a healthy relay before it is left to recover.
struct Round {
  const Fault* first;
  Overlap overlap = Overlap::kNone;
  const Fault* second = nullptr;  // if there is an overlap
};

// The number of faults that it takes to have each kind, and each way to overlap, once.
std::size_t shortest_full_plan(const std::vector<Fault>& kinds);

// Each kind and each way to overlap once, in random order, and then by weight. Both faults of a round count.
std::vector<Round> plan_rounds(const std::vector<Fault>& kinds, std::size_t faults, std::mt19937& random);

}  // namespace outbox::test
