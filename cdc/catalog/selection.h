#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cdc/catalog/tables.h"

namespace outbox {

/// Values of --table, as they apply in one database.
class Selection {
 public:
  /// Blocks; throws Error.
  Selection(PgConnection& sql, const std::vector<TablePattern>& patterns);
  /// With no server to ask, a name without a schema is taken to be in public.
  explicit Selection(const std::vector<TablePattern>& patterns);

  /// The index of the first pattern that matches.
  [[nodiscard]] std::optional<std::size_t> first_match(const TableName& table) const;

  /// An SQL query with a row for each match: the table's oid, nspname and relname, and the pattern's index. A wildcard
  /// matches neither a partition, which belongs to its partitioned table, nor one of the relay's own tables.
  [[nodiscard]] std::string matches_sql() const;

  [[nodiscard]] const std::vector<std::string>& search_path() const { return search_path_; }

  /// The tables that match now. Blocks; throws Error.
  [[nodiscard]] std::map<Oid, TableName> find_tables(PgConnection& sql) const;

 private:
  void add(std::size_t index, const TablePattern& pattern, const TableName& name);

  std::vector<std::string> search_path_;  ///< Where a pattern without a schema matches.
  std::map<TableName, std::size_t> exact_;
  std::map<std::size_t, TablePattern> others_;
};

/// The tables of the schema outbox_relay, as an array value.
inline constexpr std::string_view kOwnTables =
    "'{schema_version, slots, positions, time_marks, roster, stalls, set_aside_events, requests_to_park, "
    "discarded_events}'::name[]";

}  // namespace outbox
