#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/event.h"
#include "cdc/catalog/selection.h"
#include "cdc/decode/decoder.h"
#include "cdc/record/roster.h"
#include "cdc/record/slot_record.h"

// A capture is the path by which rows get from the tables, through the publication if there is one, into a slot.
// Everything that takes a connection blocks and throws Error.
namespace outbox {

/// Which of a slot's tables a command reads.
enum class TableChoice {
  whole_slot,  ///< All, and the settings have to select each. For whatever moves the slot.
  every,       ///< All, whatever the settings select.
  some,        ///< Those that the settings select.
  by_name,     ///< The same, but a slot's only table gives way to one that has taken its name. For `backfill`.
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
  std::function<ColumnRules(std::optional<std::size_t> section)> column_rules;

  [[nodiscard]] bool names_several() const {
    return tables.size() > 1 || (tables.size() == 1 && tables.front().is_wild());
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

/// The capture as the catalog shows it.
struct Capture {
  CapturedTables tables;
  Plugin plugin;
  SlotRecord record;  ///< With the publication and the message prefix of the settings.
};

/// The slot's roster, with each table's name, ids and section, but not its columns. A slot without a record has the
/// tables that it would be recorded with.
[[nodiscard]] CapturedTables list_tables(PgConnection& sql, const CaptureConfig& config);

/// Reads the columns of the chosen tables that are there. Each must fit the mapping.
void map_tables(PgConnection& sql, const CaptureConfig& config, std::span<CapturedTable> tables);

/// Both of these.
[[nodiscard]] CapturedTables require_tables(PgConnection& sql, const CaptureConfig& config);

[[nodiscard]] Error missing_table(const CaptureConfig& config, const TableName& name);

/// The refusal of settings whose `object`, such as "table", is not the one in the slot's record.
[[nodiscard]] Error set_up_otherwise(const std::string& slot, std::string_view object, const std::string& was,
                                     const std::string& is);

/// Throws if the settings select none of the tables of a slot that has some.
void require_some_table(const CaptureConfig& config, const CapturedTables& tables);

/// The OIDs of the tables that are there.
[[nodiscard]] std::vector<Oid> oids_of(const CapturedTables& tables);

[[nodiscard]] OutboxTables for_mapping(const CapturedTables& tables, const std::optional<SlotRecord>& record);

/// One line for each way in which columns are mapped, which names its tables if messages do.
[[nodiscard]] std::vector<std::string> describe_mappings(const CapturedTables& tables);

/// "table a" if that is the only one there, or else "2 tables".
[[nodiscard]] std::string describe_tables(const CapturedTables& tables);

/// "table a", or "table a (and 2 more)".
[[nodiscard]] std::string table_and_more(const std::string& first, std::size_t count);

/// Tables that the settings select, and that `init` has not added to the slot.
struct UnrelayedTables {
  std::size_t count = 0;
  std::optional<Error> warning;
};

[[nodiscard]] UnrelayedTables find_unrelayed(PgConnection& sql, const Selection& selection, const std::string& slot,
                                             const CapturedTables& tables);

/// For a table that had rows before it joined.
[[nodiscard]] std::string advise_backfill(const TableName& table);

}  // namespace outbox
