#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "base/event.h"
#include "cdc/pg/connection.h"

// What the tables of parked and of deferred events have in common. Everything here blocks and throws Error.
namespace outbox {

[[nodiscard]] inline std::string name_of(SetAsideKind kind) {
  return kind == SetAsideKind::parked ? "parked" : "deferred";
}

/// Throws unless the slot has a record, and this role may work on its parked and deferred events.
void require_access_to_entries(PgConnection& sql, const std::string& slot);

/// Any role may ask.
[[nodiscard]] std::int64_t count_entries(PgConnection& sql, SetAsideKind kind, const std::string& slot);

/// The command that shows them.
[[nodiscard]] std::string suggest_listing(SetAsideKind kind);

struct SetAsideEntry {
  std::int64_t entry;
  std::string message_id;
  std::string reason;
  Timestamp set_aside_at;
  Lsn commit_lsn;
};

/// Which entries of a slot are meant.
struct EntrySelection {
  SetAsideKind kind;
  std::string slot;
  std::span<const std::string> ids;           ///< All if there are none. Each must be there.
  std::function<bool(const Event&)> matches;  ///< May be unset.
};

/// Oldest first, and one at a time, so that memory does not grow with their number.
void for_each_entry(PgConnection& sql, const EntrySelection& selection,
                    const std::function<void(const SetAsideEntry&)>& each);

/// A query for the events of the entries that meet `condition`, oldest first.
[[nodiscard]] std::string select_events_sql(SetAsideKind kind, std::string_view condition);

/// The event in a row with the columns of that query. See from_parked_row() for `references`.
[[nodiscard]] Event set_aside_event(SetAsideKind kind, const Result& result, int row,
                                    std::vector<std::size_t>& references);

}  // namespace outbox
