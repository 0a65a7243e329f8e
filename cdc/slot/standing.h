#pragma once

#include <optional>
#include <string>

#include "cdc/slot/position_record.h"
#include "cdc/slot/slots.h"

// The relay records its position before it moves the slot. So a slot that is ahead of the record was moved by someone
// else, or a failover has undone the latest records.
namespace outbox {

/// How a slot stands to the record of its position.
enum class Standing {
  unrecorded,  ///< There is no position to compare with, so the relay starts from the slot.
  foreign,     ///< The same, but there is a record that does not count here.
  in_order,    ///< The slot is at or behind the record, from which the relay resumes.
  resend,      ///< A failover undid the latest records, and what they covered is sent again from history.
  excused,     ///< The same without history. All of it was delivered, so the relay starts from the slot.
  suspicious,  ///< The slot is ahead, but not armed: a relay of release 0.1.0 moves it without recording.
  moved,       ///< The slot is ahead and armed. That is a gap.
};

struct Circumstances {
  bool history_covers = false;  ///< History reaches back to the recorded position.
  bool parks = false;           ///< The settings let events be parked or deferred.
};

[[nodiscard]] Standing standing_of(Lsn slot, const std::optional<PositionRecord>& record, Circumstances circumstances);

struct Comparison {
  Standing standing = Standing::unrecorded;
  std::optional<PositionRecord> record;
  std::optional<Error> concern;  ///< What the user has to know. For a slot that was moved, it is the gap.

  /// Where a stream of `capture` goes on, for a slot that is at `slot`.
  [[nodiscard]] Position resume_point(Lsn slot, const CaptureIdentity& capture) const;
};

/// `slot` must have been read before this call. Blocks; throws Error, but not for a gap.
[[nodiscard]] Comparison compare_with_record(PgConnection& sql, const Slot& slot, bool parks);

/// The same, and throws the gap if the slot was moved.
Comparison require_unmoved(PgConnection& sql, const Slot& slot, bool parks);

}  // namespace outbox
