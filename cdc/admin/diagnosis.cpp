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
  if (evidence.slot->lost) return {invalidated, coverage, fmt::format("PostgreSQL has invalidated slot {}", slot_name)};
  if (evidence.lacks_publication) return {orphaned, coverage, evidence.broken_capture};
  if (evidence.moved_slot) return {moved, coverage, evidence.broken_capture.value_or(*evidence.moved_slot)};
  return {readable, coverage, evidence.broken_capture};
}

}  // namespace outbox
