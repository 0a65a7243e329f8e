#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "cdc/slot/capture.h"

// Where an event can have left a trace in the database, apart from the WAL. Each gives at least what was asked for, and
// the caller's mapping has the last word. Everything here blocks and throws Error.
namespace outbox {

/// The rows that have one of the `row_ids`, if any are given, and the values of --match.
void for_each_matching_row(PgConnection& sql, const CapturedTable& table, std::span<const std::string> row_ids,
                           const std::function<void(const Event&)>& each);

/// What is recorded beside an event that is set aside, or in place of one that was discarded.
struct EventNote {
  std::string message_id;
  std::string reason;
  Timestamp since;
  std::optional<Timestamp> due_at;
  std::optional<Transaction> transaction;
  std::uint64_t ordinal = 0;
  std::optional<SetAsideKind> kind;  ///< Nothing if it was discarded.
};

/// Those whose message id ends with one of the `ids` in any letter case, if any are given.
void for_each_set_aside(PgConnection& sql, const std::string& slot, std::span<const std::string> ids,
                        const std::function<void(const Event&, const EventNote&)>& each);

/// Of every event that is set aside or was discarded, oldest first.
void for_each_note(PgConnection& sql, const std::string& slot, const std::function<void(const EventNote&)>& each);

}  // namespace outbox
