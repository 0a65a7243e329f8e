#pragma once

#include <optional>
#include <string>

#include "cdc/catalog/slots.h"
#include "cdc/record/position_record.h"

// The relay records its position before it moves the slot. So a slot that is ahead of the record was moved by someone
// else, or a failover has undone the latest records.
namespace outbox {

/// What follows from a slot's distance to its recorded position.
enum class PositionVerdict {
  unrecorded,  ///< No relay has read the slot yet, and `init` has not seen it.
  foreign,     ///< The record does not count here, so the relay starts from the slot.
  in_order,    ///< The slot is at or behind the record, from which the relay resumes.
  resend,      ///< A failover undid the latest records, and what they covered is sent again from history.
  excused,     ///< The same without history. All of it was delivered, so the relay starts from the slot.
  moved,       ///< The slot is ahead. That is a gap.
};

struct Circumstances {
  bool history_covers = false;  ///< History reaches back to the recorded position.
  bool parks = false;           ///< The settings let events be parked or deferred.
};

[[nodiscard]] PositionVerdict judge_position(Lsn slot, const std::optional<PositionRecord>& record,
                                             Circumstances circumstances);

struct PositionCheck {
  PositionVerdict verdict = PositionVerdict::unrecorded;
  std::optional<PositionRecord> record;
  std::optional<Error> concern;  ///< What the user has to know. For a slot that was moved, it is the gap.

  /// Where a stream with that message prefix goes on, for a slot that is at `slot`.
  [[nodiscard]] Position resume_point(Lsn slot, const std::string& message_prefix) const;
};

/// `slot` must have been read before this call. Blocks; throws Error, but not for a gap.
[[nodiscard]] PositionCheck check_position(PgConnection& sql, const Slot& slot, bool parks);

/// The same, and throws the gap if the slot was moved.
PositionCheck require_unmoved(PgConnection& sql, const Slot& slot, bool parks);

}  // namespace outbox
