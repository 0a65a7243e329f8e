#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>

#include "base/set_aside.h"
#include "cdc/pg/connection.h"
#include "cdc/store/stored_row.h"

// What operators' commands ask of the table of events that are set aside. Everything here blocks and throws Error.
namespace outbox {

/// Throws unless the slot has a record, and this role may work on its events that are set aside.
void require_access_to_entries(PgConnection& sql, const std::string& slot);

/// Any role may ask. The schema must be there.
[[nodiscard]] Census read_census(PgConnection& sql, const std::string& slot);

struct SetAsideReport : Census {
  std::string blocking_id;  ///< Empty unless this role may see it.
  SetAsideKind blocking_kind = SetAsideKind::deferred;

  [[nodiscard]] std::int64_t count(SetAsideKind kind) const;
  /// For when some wait.
  [[nodiscard]] std::string describe_waiting() const;
};

/// All is zero without the schema.
[[nodiscard]] SetAsideReport report_set_aside(PgConnection& sql, const std::string& slot);

/// The command that shows them.
[[nodiscard]] std::string suggest_listing(SetAsideKind kind);

struct SetAsideEntry {
  std::int64_t entry;
  std::string message_id;
  std::string reason;
  Timestamp set_aside_at;
  Lsn commit_lsn;
  std::string waits_for;  ///< The id of an earlier message of its key, if any.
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

/// Those of the `chosen` entries that can be sent without overtaking one that is not chosen.
[[nodiscard]] std::vector<std::int64_t> entries_in_turn(PgConnection& sql, const EntrySelection& selection,
                                                        std::span<const std::int64_t> chosen);

/// A query for the entries that meet `condition`, oldest first.
[[nodiscard]] std::string select_entries_sql(SetAsideKind kind, std::string_view condition,
                                             std::string_view columns = "*");

}  // namespace outbox
