#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/event.h"
#include "cdc/decode/decoder.h"
#include "cdc/slot/catalog.h"

// A capture is the path by which rows get from the tables, through the publication if there is one, into a slot.
namespace outbox {

/// Which tables a command reads, of a slot that serves several.
enum class TableChoice {
  whole_slot,  ///< All, and the settings have to select each. For whatever moves the slot.
  every,       ///< All, whatever the settings select.
  some,        ///< Those that the settings select.
  preview,     ///< The same, and those that `init` would add.
};

/// The capture that the settings ask for.
struct CaptureConfig {
  std::string slot;
  std::vector<TablePattern> tables;  ///< None if only logical messages are relayed.
  std::string publication;
  std::string message_prefix;  ///< Of the logical messages that are events; empty if none are.
  TableChoice choice = TableChoice::whole_slot;
  std::vector<TablePattern> sections;  ///< The first that matches a table decides how it is mapped.

  // What only the mapping knows. These may be called on any thread.
  ColumnMapper map_columns;
  std::function<bool(const Layout&)> looks_like_outbox;
  /// The names that an id column can have in a section, in lower case and without underscores.
  std::function<std::vector<std::string>(std::optional<std::size_t>)> id_names;

  [[nodiscard]] bool names_several() const {
    return tables.size() > 1 || (tables.size() == 1 && tables.front().is_wild());
  }
  [[nodiscard]] std::optional<TableName> sole_table() const {
    return tables.empty() || names_several() ? std::nullopt : std::optional{tables.front().text};
  }
  [[nodiscard]] CaptureConfig choosing(TableChoice other) const {
    auto config = *this;
    config.choice = other;
    return config;
  }
  /// For a metric's label, which must not grow with the tables.
  [[nodiscard]] std::string subject() const {
    if (names_several()) return "several";
    return tables.empty() ? "" : tables.front().str();
  }
};

/// Stands for the table in the record of a slot that serves several. Release 0.1.0 shows it as it refuses the slot.
inline constexpr std::string_view kSeveralTables =
    R"(outbox_relay."several tables, which need release 0.2.0 or later")";

/// What fed a slot at some moment. If any part differs later, rows may have bypassed the stream in between.
struct CaptureIdentity {
  std::string table_name;
  Oid table_oid = 0;
  std::string publication;
  Oid membership_oid = 0;
  std::string name_stamp;  ///< Only for wal2json, which leaves out rows written while the table has another name.
  std::string message_prefix;
  std::string slot;

  /// If so, the slot's roster has the tables. The OIDs above then only keep counting_of() as it was.
  [[nodiscard]] bool has_several_tables() const { return table_name == kSeveralTables; }
};

struct MappedTable {
  Table table;
  TableColumns columns;
  MappedColumns mapped;
};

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

/// The capture as the catalog shows it.
struct Capture {
  CapturedTables tables;
  Plugin plugin;
  CaptureIdentity identity;
  Lsn complete_from;  ///< The stream may lack events before this, because a gap was accepted there.
};

}  // namespace outbox
