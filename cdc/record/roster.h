#pragma once

#include <string>
#include <vector>

#include "base/event.h"
#include "cdc/catalog/tables.h"
#include "cdc/catalog/transactions.h"
#include "cdc/decode/streamed_tables.h"

// A slot's roster is its part of outbox_relay.roster: the tables whose inserts are its events, or once were. Everything
// that takes a connection blocks and throws Error.
namespace outbox {

struct MappedTable {
  Table table;
  TableColumns columns;
  MappedColumns mapped;
};

/// A table of a roster, or one that `init` would add to it.
struct CapturedTable : MappedTable {
  StreamedTable streamed;
  OutboxTable outbox;     ///< Without its columns.
  bool is_there = false;  ///< Otherwise it was dropped or has left, and `table` has only its last name.
  bool has_joined = true;
  bool had_rows = false;  ///< Before it joined.
  std::string row_filter;

  /// Only then are its columns read and mapped.
  [[nodiscard]] bool is_read() const { return is_there && outbox.is_chosen; }
};

/// In the order of their numbers.
using CapturedTables = std::vector<CapturedTable>;

/// A roster as it is at one moment.
struct RosterState {
  EndedTransactions includes;  ///< The digest has all that these did, and so has a roster that is read afterwards.
  std::string digest;          ///< Of all that decides which events a stream gives.
};

[[nodiscard]] RosterState read_roster_state(PgConnection& sql, const std::string& slot);

/// Each with what the catalog says of the table itself, and with no choice made.
[[nodiscard]] CapturedTables read_roster(PgConnection& sql, const std::string& slot);

/// The values of --table that select the tables which have not left.
[[nodiscard]] std::vector<std::string> patterns_of(PgConnection& sql, const std::string& slot);

/// An SQL expression for the set of those tables' OIDs.
[[nodiscard]] std::string table_oids_sql(const std::string& slot);

}  // namespace outbox
