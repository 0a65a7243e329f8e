#include "cdc/admin/gap_search.h"

#include <fmt/core.h>

#include "base/text.h"
#include "cdc/admin/major_upgrade.h"
#include "cdc/slot/audit.h"
#include "cdc/slot/gaps.h"
#include "cdc/slot/history.h"
#include "cdc/slot/position_check.h"
#include "cdc/slot/requirements.h"
#include "telemetry/log.h"

namespace outbox {

Diagnosis GapSearch::examine(const std::optional<Slot>& slot) {
  if (is_after_upgrade() && !(slot && slot->lost)) return examine_upgrade(slot);
  if (!record_ && slot && find_history(sql_, slot->name)) stop_unless_accepted(describe_lost_record(slot->name));
  const auto check = slot && !slot->lost ? check_position(sql_, *slot, options_.parks) : PositionCheck{};
  auto evidence = examine_capture(slot);
  if (check.verdict == PositionVerdict::moved) {
    evidence.moved_slot = check.concern->cause();
  } else if (check.concern) {
    log::warning("{}", check.concern->what());
  }
  // Someone else's slot, whose publication more likely has another name than is gone.
  if (evidence.lacks_publication && !record_ && !options_.accept_gap) {
    throw Error{
        Fault::config,
        fmt::format("slot {} uses pgoutput, but there is no publication {}", config_.slot, cite(config_.publication)),
        "name its publication with --publication, or give up what it holds with --accept-gap"};
  }

  auto diagnosis = diagnose(config_.slot, evidence);
  // The error for a move has the exact commands.
  if (diagnosis.gap && !options_.accept_gap)
    throw diagnosis.gap == evidence.moved_slot ? Error{*check.concern} : gap_error(*diagnosis.gap);
  if (diagnosis.gap)
    report_acceptance(*diagnosis.gap, "unless that is done, send what was missed with replay or backfill");
  return diagnosis;
}

void GapSearch::examine_new_slot() {
  if (!is_after_upgrade() || options_.accept_gap) return;
  if (const auto cause = rows_since_preparation(sql_, config_, *record_)) stop_unless_accepted(*cause);
}

bool GapSearch::examine_new_record() {
  const auto cause = missed_rows(require_slot(sql_, config_.slot));
  if (!cause) return false;
  note(*cause);
  stop_unless_accepted(*cause);
  return true;
}

Evidence GapSearch::examine_capture(const std::optional<Slot>& slot) {
  const bool has_pgoutput = slot && plugin_of(*slot) == Plugin::pgoutput;
  Evidence evidence{.slot = slot,
                    .has_record = record_.has_value(),
                    .lacks_publication = has_pgoutput && !find_publication(sql_, config_.publication)};
  if (record_) evidence.broken_capture = record_->noticed_gap.empty() ? find_gap(sql_, *record_) : record_->noticed_gap;
  const bool seems_readable = slot && !slot->lost && !evidence.lacks_publication;
  if (seems_readable && !evidence.broken_capture) evidence.broken_capture = missed_rows(*slot);
  if (evidence.broken_capture) note(*evidence.broken_capture);
  // A publication that was renamed and renamed back is as bad for the slot as one that is gone.
  if (options_.accept_gap && seems_readable && has_pgoutput &&
      outlived_publication(sql_, slot->name, config_.publication)) {
    evidence.lacks_publication = true;
    evidence.broken_capture = evidence.broken_capture.value_or(
        fmt::format("publication {} did not exist for a time", cite(config_.publication)));
  }
  return evidence;
}

// Nothing was undelivered when the record was set aside, so only what has happened since can be a gap.
Diagnosis GapSearch::examine_upgrade(const std::optional<Slot>& slot) {
  auto cause = slot ? audit(sql_, describe_capture(sql_, config_, plugin_of(*slot)), slot->name) : std::nullopt;
  if (!cause) cause = rows_since_preparation(sql_, config_, *record_);
  if (cause) stop_unless_accepted(*cause);
  return {slot ? SlotCondition::readable : SlotCondition::never_made, cause ? Coverage::has_holes : Coverage::complete};
}

void GapSearch::note(const std::string& gap) {
  if (!options_.dry_run) note_gap(sql_, config_.slot, gap);
}

void GapSearch::stop_unless_accepted(const std::string& gap) {
  if (record_) note(gap);
  if (!options_.accept_gap) throw gap_error(gap);
  report_acceptance(gap, "send what was missed with backfill");
}

void GapSearch::report_acceptance(const std::string& gap, std::string_view advice) {
  report_(options_.dry_run ? "would accept a gap: " + gap : fmt::format("accepted a gap: {}; {}", gap, advice));
}

std::optional<std::string> GapSearch::missed_rows(const Slot& slot) {
  std::optional<Capture> capture;
  try {
    capture = require_capture(sql_, config_, plugin_of(slot));
  } catch (const Error& error) {
    // The settings name another capture, or one that is still to be made. The steps mend or refuse that.
    if (error.fault() != Fault::config) throw;
  }
  return capture ? audit_if_changed(sql_, *capture, slot.name) : std::nullopt;
}

}  // namespace outbox
