#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cdc/slot/capture.h"
#include "cdc/slot/selection.h"

// The tables that a command reads: the configured one, or those of the slot's roster. Everything that takes a
// connection blocks and throws Error.
namespace outbox {

/// With their names, ids and sections, but not their columns. None need be there.
[[nodiscard]] CapturedTables list_tables(PgConnection& sql, const CaptureConfig& config);

/// Reads the columns of the chosen tables that are there. Each must fit the mapping.
void map_tables(PgConnection& sql, const CaptureConfig& config, std::span<CapturedTable> tables);

/// Both of these. A slot's only table must exist.
[[nodiscard]] CapturedTables require_tables(PgConnection& sql, const CaptureConfig& config);

[[nodiscard]] Error missing_table(const CaptureConfig& config, const TableName& name);

/// Throws if the settings select none of the tables of a slot that has some.
void require_some_table(const CaptureConfig& config, const CapturedTables& tables);

/// The OIDs of the tables that are there.
[[nodiscard]] std::vector<Oid> oids_of(const CapturedTables& tables);

[[nodiscard]] OutboxTables for_mapping(const CapturedTables& tables);

/// One line for each way in which columns are mapped, which names its tables if the slot serves several.
[[nodiscard]] std::vector<std::string> describe_mappings(const CapturedTables& tables);

/// "1 table" or "2 tables", of those that are there.
[[nodiscard]] std::string count_tables(const CapturedTables& tables);

/// "table a", or "table a (and 2 more)".
[[nodiscard]] std::string table_and_more(const std::string& first, std::size_t count);

/// Tables that the settings select, and that `init` has not added to the slot.
struct UnrelayedTables {
  std::size_t count = 0;
  std::optional<Error> warning;
};

/// `joined` is as oids_of() gives it.
[[nodiscard]] UnrelayedTables find_unrelayed(PgConnection& sql, const Selection& selection,
                                             std::span<const Oid> joined);

/// For a table that had rows before it joined.
[[nodiscard]] std::string advise_backfill(const TableName& table);

}  // namespace outbox
