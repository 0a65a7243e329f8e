#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "base/position.h"
#include "cdc/record/time_marks.h"
#include "cdc/slot/requirements.h"

namespace outbox {

/// A temporary copy of a slot. It can be read without moving the original, and vanishes with its connection, however
/// the process ends.
struct SlotCopy {
  /// The original may move until the very moment of the copy, so trust only `position`. Throws Error.
  SlotCopy(const PgConnection& sql, const std::string& original);

  std::unique_ptr<PgConnection> replication;
  std::string name;
  Lsn position;
};

/// The first position from `start` on whose time is known, by a mark or by a commit in the slot `readable`. Blocks;
/// throws Error.
[[nodiscard]] std::optional<TimeMark> first_known_time(PgConnection& sql, const CaptureConfig& config,
                                                       const Slot& readable, Lsn start);

/// The transaction of the first event in `slot` after `settled`, if one commits before `end`. Blocks; throws Error.
[[nodiscard]] std::optional<Transaction> find_undelivered_event(PgConnection& sql, const Capture& capture,
                                                                const std::string& slot, const Position& settled,
                                                                Lsn end);

/// How many rows of the table `slot` holds, of all that are committed by now. Blocks; throws Error.
[[nodiscard]] std::int64_t count_undelivered_rows(PgConnection& sql, const Capture& capture, const Slot& slot);

}  // namespace outbox
