#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/finding.h"
#include "base/lsn.h"
#include "base/timestamp.h"

namespace outbox {

/// What the relay needs to know of a column's type. A domain has the kind of its base type.
enum class ColumnKind { text, json, bytes, boolean, integer, timestamp };

struct Column {
  std::string name;
  ColumnKind kind = ColumnKind::text;
  friend auto operator<=>(const Column&, const Column&) = default;
};

/// The columns that the table had when a row was written. Rows of one shape share one Layout.
using Layout = std::vector<Column>;

/// Tells the tables of one slot apart, for good. 0 is a table that the slot serves alone, or once did.
using TableNumber = std::uint32_t;

/// What the mapping has to know of an outbox table.
struct OutboxTable {
  std::string schema;
  std::string name;
  std::string label;                   ///< Both, as SQL spells them. Empty unless the slot's messages name their table.
  std::string id_prefix;               ///< Keeps its ids apart from those of the slot's other tables.
  bool has_uuids = false;              ///< Ids from its column do without that prefix.
  std::optional<std::size_t> section;  ///< Which [[outbox]] section of the settings is for it, if any.
  bool is_chosen = true;               ///< False if this command leaves its events out.
  Layout accepted;  ///< Its columns, as they were found to fit the mapping. Empty if they were not looked at.

  /// If set, it goes before ids that are made from an event's position, and logical messages are numbered apart.
  std::optional<std::string> position_prefix;
  /// The table whose dump it came from. Ids up to this one, by length and then by bytes, are that table's.
  std::optional<TableNumber> restored_from;
  std::string restored_up_to;
  std::string source_id;  ///< The slot's. See SlotRecord.
};

/// Number 0 is always there, and also stands for the slot's logical messages.
using OutboxTables = std::map<TableNumber, OutboxTable>;

/// `now`, where each table that was accepted before has the columns that it had then.
[[nodiscard]] OutboxTables with_first_layouts(OutboxTables now, const OutboxTables& before);

/// Values are PostgreSQL's text output, except that bytea is the bytes themselves and booleans are "true" or "false".
struct Row {
  std::shared_ptr<const Layout> layout;
  std::vector<std::optional<std::string>> values;
  TableNumber table = 0;     ///< 0 also for a logical message.
  bool is_traceable = true;  ///< False if it may be from another table, so that its key must not be used for clean-up.
};

/// A value of a row as text, or nothing for NULL or no column. bytea is spelled as PostgreSQL spells it.
[[nodiscard]] std::optional<std::string> text_of(const Row& row, std::optional<std::size_t> column);

/// The only column of a row that stands for a logical message which is not a JSON object.
inline constexpr std::string_view kUnreadableContent = "unreadable_content";

/// LSNs recur in a restored database; an LSN and a commit time together do not.
struct Transaction {
  Lsn commit_lsn;
  Timestamp commit_time;
  std::uint32_t xid = 0;
  friend bool operator==(const Transaction&, const Transaction&) = default;
};

using Route = std::uint64_t;        ///< The stable_hash() of where a message goes, without its top two bits.
using OrderingKey = std::uint64_t;  ///< The stable_hash() of what an event keeps its order with.

/// Who decides when an event that is set aside goes out: an operator, the relay, or the event's own time.
enum class SetAsideKind { parked, deferred, scheduled };

struct Placement {
  SetAsideKind kind = SetAsideKind::deferred;
  /// No queue was bound for its route. Of the later events of its key, only those with that route wait for it.
  bool is_unwanted = false;
  friend bool operator==(const Placement&, const Placement&) = default;
};

/// An entry of the table of events that are set aside.
struct SetAsideRef {
  std::int64_t entry = 0;
  Placement placement;
  Route route = 0;
  std::optional<OrderingKey> key;
  Bytes size;
  std::uint64_t reason_hash = 0;  ///< Tells whether a refusal is news.
};

struct Event {
  Row row;
  std::optional<Transaction> transaction;  ///< Unknown for a row read from the table.
  std::uint64_t ordinal = 0;               ///< Among the events of its transaction, from 0.
  std::optional<SetAsideRef> set_aside;    ///< Set if it was read from where it had been set aside.
  bool from_table = true;                  ///< False for a logical message, which leaves no row to clean up.
  std::optional<std::uint16_t> queue;      ///< Set if this is a copy for just one of the queues of --to-queue.
  std::uint64_t from_other_tables = 0;     ///< How many of the transaction's earlier events have another table number.
};

/// A larger row is too much for PostgreSQL to take as JSON, and for the relay to hold several times over.
inline constexpr Bytes kLargestCopiedRow = mebibytes(32);

[[nodiscard]] inline Bytes size_of(const Row& row) {
  Bytes size;
  for (const auto& value : row.values) size.count += value ? value->size() : 0;
  return size;
}

/// What the row counts for in the table of events that are set aside.
[[nodiscard]] inline Bytes stored_size_of(const Row& row) {
  const auto size = size_of(row);
  return size > kLargestCopiedRow ? Bytes{} : size;
}

/// The columns that the mapping gives a meaning to. A role without a column has an empty name.
struct MappedColumns {
  std::string id;
  std::string payload;
  std::string created_at;
  std::string dispatched_at;
  std::string headers;
  std::vector<std::string> used;  ///< Every column that a message is built from.
  std::string description;
  bool has_id_prefix = false;
  bool skips_dispatched = false;
  bool has_due_times = false;
  std::vector<std::string> sent_flags;  ///< The columns that look as if they were updated once a row is sent.
  std::map<std::string, std::vector<std::string>> wanted;  ///< The values of --match, by column.
  Findings warnings;  ///< What works as it is set, but is probably not what was meant.
};

/// What the mapping asks of the column that has a role, in a table that it has not seen.
struct ColumnRule {
  std::vector<std::string> names;  ///< In lower case and without underscores, the likeliest first.
  std::vector<ColumnKind> kinds;   ///< Empty for any.
  bool is_required = false;
};
using ColumnRules = std::map<std::string, ColumnRule>;  ///< By role.

/// Throws Error if the columns in `accepted` cannot be mapped. May be called on any thread.
using ColumnMapper = std::function<MappedColumns(const OutboxTable&)>;

}  // namespace outbox
