#include "cdc/admin/diagnosis.h"

#include <fmt/core.h>

namespace outbox {

Diagnosis diagnose(const std::string& slot_name, const Evidence& evidence) {
  using enum SlotCondition;
  const auto coverage =
      evidence.broken_capture || evidence.lacks_publication ? Coverage::has_holes : Coverage::complete;
  if (!evidence.slot && !evidence.has_record) return {never_made, coverage};
  // The loss of the slot is named before a broken capture, because its runbook has to be followed first.
  if (!evidence.slot) return {gone, coverage, fmt::format("slot {} existed and is gone", slot_name)};
  if (evidence.slot->lost) return {invalidated, coverage, evidence.slot->describe_invalidation()};
  // Accepting one gap accepts both, and nothing names the moved range afterwards.
  auto gap = evidence.broken_capture ? evidence.broken_capture : evidence.moved_slot;
  if (evidence.broken_capture && evidence.moved_slot)
    gap = *evidence.moved_slot + "; also, " + *evidence.broken_capture;
  if (evidence.lacks_publication) return {orphaned, coverage, gap};
  if (evidence.moved_slot) return {moved, coverage, gap};
  return {readable, coverage, evidence.broken_capture};
}

}  // namespace outbox
