#include "cdc/slot/standing.h"

#include <fmt/core.h>

#include "base/suggestion.h"
#include "cdc/slot/gaps.h"
#include "cdc/slot/history.h"

namespace outbox {
namespace {

/// `from` and `to` are slot positions, so a commit at `to` itself is still in the slot.
std::string how_to_resend(PgConnection& sql, const std::string& slot, Lsn from, Lsn to, bool history_covers) {
  const auto flags = flags_for_slot(sql, slot);
  if (!history_covers) return "history does not reach back there, so send the rows with " + suggest_backfill(flags);
  return "send them with " +
         suggest(fmt::format("replay{} --from-lsn {} --to-lsn {}", flags, from.str(), to.before({1}).str()));
}

std::optional<Error> concern_about(PgConnection& sql, const Slot& slot, const Comparison& comparison,
                                   bool history_covers) {
  const auto standing = comparison.standing;
  if (standing == Standing::unrecorded || standing == Standing::in_order) return std::nullopt;
  if (standing == Standing::foreign) {
    return Error{
        Fault::config,
        fmt::format("the recorded position of slot {} comes from another database, so it is not used", slot.name),
        "a relay starts from the slot, and records the position afresh"};
  }
  const auto from = comparison.record->position->lsn;
  const auto range = fmt::format("from LSN {} to {}", from.str(), slot.confirmed.str());
  const auto undone = fmt::format("a failover undid what the relay had recorded for slot {} {}", slot.name, range);
  if (standing == Standing::resend)
    return Error{Fault::config, undone, "a relay sends those events again from history"};
  if (standing == Standing::excused) {
    return Error{Fault::config, undone + ", after it had delivered those events",
                 "if you ran `parked add` just before the failover, send that row with a backfill"};
  }
  const auto resend = how_to_resend(sql, slot.name, from, slot.confirmed, history_covers);
  const auto moved = fmt::format("slot {} was moved {} without a record", slot.name, range);
  if (standing == Standing::suspicious)
    return Error{Fault::config, moved,
                 "a relay of release 0.1.0 does that; if none ran, events were missed: " + resend};
  const bool failover =
      comparison.record->lineage == Lineage::before_failover && slot.confirmed <= comparison.record->fork;
  return Error{
      Fault::gap,
      (failover ? undone + ", perhaps with deferred or parked events" : moved) + ", so events may have been missed",
      fmt::format("(1) {}, adding any message settings of `run` that it lacks, (2) run {}, (3) start the relay; see "
                  "docs/recovery.md",
                  resend,
                  suggest("init" + flags_for_slot(sql, slot.name) +
                          (find_history(sql, slot.name) ? "" : " --history 0") + " --accept-gap"))};
}

}  // namespace

Standing standing_of(Lsn slot, const std::optional<PositionRecord>& record, Circumstances circumstances) {
  if (!record || !record->position) return Standing::unrecorded;
  if (record->lineage == Lineage::foreign) return Standing::foreign;
  if (slot <= record->position->lsn) return Standing::in_order;
  // A standby's copy of the slot can be newer than its copy of the record, but it cannot lie beyond the standby's WAL.
  if (record->lineage == Lineage::before_failover && slot <= record->fork) {
    if (circumstances.history_covers) return Standing::resend;
    if (!record->needs_resend && !circumstances.parks) return Standing::excused;
  }
  return record->armed ? Standing::moved : Standing::suspicious;
}

Position Comparison::resume_point(Lsn slot, const CaptureIdentity& capture) const {
  if (standing != Standing::in_order && standing != Standing::resend) return {slot};
  // Where in doubt, the open transaction comes again whole.
  return record->counted_in == counting_of(capture) ? *record->position : Position{record->position->lsn};
}

Comparison compare_with_record(PgConnection& sql, const Slot& slot, bool parks) {
  Comparison comparison{.record = find_position(sql, slot.name)};
  const auto& record = comparison.record;
  const bool history_covers = record && record->position && slot.confirmed > record->position->lsn &&
                              history_reaches(sql, slot.name, record->position->lsn);
  comparison.standing = standing_of(slot.confirmed, record, {history_covers, parks});
  comparison.concern = concern_about(sql, slot, comparison, history_covers);
  return comparison;
}

Comparison require_unmoved(PgConnection& sql, const Slot& slot, bool parks) {
  auto comparison = compare_with_record(sql, slot, parks);
  if (comparison.standing == Standing::moved) throw Error{*comparison.concern};
  return comparison;
}

}  // namespace outbox
