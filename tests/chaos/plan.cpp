#include "tests/chaos/plan.h"

#include <algorithm>
#include <array>

namespace outbox::test {
namespace {

constexpr std::array kOverlaps = {Overlap::kInForce, Overlap::kRecovering};
constexpr unsigned kOverlapOneIn = 3;

// A second fault has to show that it struck while events may not be flowing. A cut can show that only if the relay is
// running and connected, and if the writers are committing.
bool can_follow(const Fault& first, Overlap overlap, const Fault& second) {
  if (second.name == "kill relay" || second.name == "kill database" || second.name == "freeze database") {
    return overlap == Overlap::kRecovering || second.part != first.part;
  }
  if (overlap != Overlap::kInForce) return false;
  return (second.name == "cut database link" && first.part == Part::kBroker) ||
         (second.name == "cut destination link" && first.part == Part::kDatabaseLink);
}

std::vector<const Fault*> shuffled_kinds(const std::vector<Fault>& kinds, bool by_weight, std::mt19937& random) {
  std::vector<const Fault*> deck;
  for (const Fault& kind : kinds) deck.insert(deck.end(), by_weight ? kind.weight : 1, &kind);
  std::ranges::shuffle(deck, random);
  return deck;
}

Round overlapping(const std::vector<Fault>& kinds, const Fault& first, Overlap overlap, std::mt19937& random) {
  const auto deck = shuffled_kinds(kinds, true, random);
  return {&first, overlap, *std::ranges::find_if(deck, [&](const Fault* f) { return can_follow(first, overlap, *f); })};
}

}  // namespace

std::size_t shortest_full_plan(const std::vector<Fault>& kinds) { return kinds.size() + kOverlaps.size(); }

std::vector<Round> plan_rounds(const std::vector<Fault>& kinds, std::size_t faults, std::mt19937& random) {
  std::vector<Round> plan;
  std::size_t overlaps = 0;
  const auto left = [&] { return faults - plan.size() - overlaps; };
  for (bool opening = true; left() > 0; opening = false) {
    for (const Fault* first : shuffled_kinds(kinds, !opening, random)) {
      if (left() == 0) break;
      const bool wants_overlap = opening ? overlaps < kOverlaps.size() : random() % kOverlapOneIn == 0;
      if (wants_overlap && first->part != Part::kSlot && left() > 1) {
        plan.push_back(overlapping(kinds, *first, kOverlaps.at(overlaps++ % kOverlaps.size()), random));
      } else {
        plan.push_back({first});
      }
    }
  }
  return plan;
}

}  // namespace outbox::test
