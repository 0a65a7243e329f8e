#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "base/event.h"
#include "cdc/pg/connection.h"

// What the tables of parked and of deferred events have in common. Everything here blocks and throws Error.
namespace outbox {

[[nodiscard]] inline std::string name_of(Shelf shelf) { return shelf == Shelf::parked ? "parked" : "deferred"; }

/// Throws unless the table exists and this role may read and write it.
void require_shelf(PgConnection& sql, Shelf shelf, const std::string& slot);

/// Nothing if this role may not read the table. One that does not exist has no entries.
[[nodiscard]] std::optional<std::int64_t> count_entries(PgConnection& sql, Shelf shelf, const std::string& slot);

/// The command that shows them.
[[nodiscard]] std::string suggest_listing(Shelf shelf);

struct ShelfEntry {
  std::int64_t entry;
  std::string message_id;
  std::string reason;
  Timestamp set_aside_at;
  Lsn commit_lsn;
};

/// Which entries of a slot are meant.
struct ShelfSelection {
  Shelf shelf;
  std::string slot;
  std::span<const std::string> ids;           ///< All if there are none. Each must be there.
  std::function<bool(const Event&)> matches;  ///< May be unset.
};

/// Oldest first, and one at a time, so that memory does not grow with their number.
void for_each_entry(PgConnection& sql, const ShelfSelection& selection,
                    const std::function<void(const ShelfEntry&)>& each);

/// A query for the events of the entries that meet `condition`, oldest first.
[[nodiscard]] std::string select_events_sql(Shelf shelf, std::string_view condition);

/// The event in a row with the columns of that query. See from_parked_row() for `references`.
[[nodiscard]] Event shelved_event(Shelf shelf, const Result& result, int row, std::vector<std::size_t>& references);

}  // namespace outbox
