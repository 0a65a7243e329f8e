#include "cdc/slot/position_check.h"

#include <fmt/core.h>

#include "base/suggestion.h"
#include "cdc/slot/gaps.h"
#include "cdc/slot/history.h"

namespace outbox {
namespace {

/// `from` and `to` are slot positions, so a commit at `to` itself is still in the slot.
std::string how_to_resend(PgConnection& sql, const std::string& slot, Lsn from, Lsn to, bool history_covers) {
  const auto flags = flags_for_slot(sql, slot);
  if (!history_covers) return "history lacks them, so send the rows with " + suggest_backfill(flags);
  return "send them with " +
         suggest(fmt::format("replay{} --from-lsn {} --to-lsn {}", flags, from.str(), to.before({1}).str()));
}

std::optional<Error> concern_about(PgConnection& sql, const Slot& slot, const PositionCheck& check,
                                   bool history_covers) {
  const auto verdict = check.verdict;
  if (verdict == PositionVerdict::unrecorded || verdict == PositionVerdict::in_order) return std::nullopt;
  if (verdict == PositionVerdict::foreign) {
    return Error{
        Fault::config,
        fmt::format("the recorded position of slot {} comes from another database, so it is not used", slot.name),
        "a relay starts from the slot, and records the position afresh"};
  }
  const auto from = check.record->position.lsn;
  const auto range = fmt::format("from LSN {} to {}", from.str(), slot.confirmed.str());
  const auto undone = fmt::format("a failover undid what the relay had recorded for slot {} {}", slot.name, range);
  if (verdict == PositionVerdict::resend)
    return Error{Fault::config, undone, "a relay sends those events again from history"};
  if (verdict == PositionVerdict::excused) {
    return Error{Fault::config, undone + ", after it had delivered those events",
                 "if you ran `parked add` just before the failover, send that row with a backfill"};
  }
  const auto resend = how_to_resend(sql, slot.name, from, slot.confirmed, history_covers);
  const auto moved = fmt::format("slot {} was moved {} by something other than the relay", slot.name, range);
  const bool failover = check.record->lineage == Lineage::before_failover && slot.confirmed <= check.record->fork;
  return Error{
      Fault::gap,
      (failover ? undone + ", perhaps with deferred or parked events" : moved) + ", so events may have been missed",
      resend + ", and then go on as docs/recovery.md#a-moved-slot says"};
}

}  // namespace

PositionVerdict judge_position(Lsn slot, const std::optional<PositionRecord>& record, Circumstances circumstances) {
  if (!record) return PositionVerdict::unrecorded;
  if (record->lineage == Lineage::foreign) return PositionVerdict::foreign;
  if (slot <= record->position.lsn) return PositionVerdict::in_order;
  // A standby's copy of the slot can be newer than its copy of the record, but it cannot lie beyond the standby's WAL.
  if (record->lineage == Lineage::before_failover && slot <= record->fork) {
    if (circumstances.history_covers) return PositionVerdict::resend;
    if (!record->needs_resend && !circumstances.parks) return PositionVerdict::excused;
  }
  return PositionVerdict::moved;
}

Position PositionCheck::resume_point(Lsn slot, const std::string& message_prefix) const {
  if (verdict != PositionVerdict::in_order && verdict != PositionVerdict::resend) return {slot};
  // Where in doubt, the open transaction comes again whole.
  return record->counted_with == message_prefix ? record->position : Position{record->position.lsn};
}

PositionCheck check_position(PgConnection& sql, const Slot& slot, bool parks) {
  PositionCheck check{.record = find_position(sql, slot.name)};
  const auto& record = check.record;
  const bool history_covers =
      record && slot.confirmed > record->position.lsn && history_reaches(sql, slot.name, record->position.lsn);
  check.verdict = judge_position(slot.confirmed, record, {history_covers, parks});
  check.concern = concern_about(sql, slot, check, history_covers);
  return check;
}

PositionCheck require_unmoved(PgConnection& sql, const Slot& slot, bool parks) {
  auto check = check_position(sql, slot, parks);
  if (check.verdict == PositionVerdict::moved) throw Error{*check.concern};
  return check;
}

}  // namespace outbox
