#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cdc/slot/catalog.h"

namespace outbox {

/// Values of --table, as they apply in one database.
class Selection {
 public:
  /// Blocks; throws Error.
  Selection(PgConnection& sql, const std::vector<TablePattern>& patterns);

  /// The index of the first pattern that matches.
  [[nodiscard]] std::optional<std::size_t> first_match(const TableName& table) const;
  /// The same, but a name without a wildcard comes before all that have one.
  [[nodiscard]] std::optional<std::size_t> closest_match(const TableName& table) const;

  /// The tables that match now. Blocks; throws Error.
  [[nodiscard]] std::map<Oid, TableName> find_tables(PgConnection& sql) const;

 private:
  std::set<std::string> search_path_;  ///< Where a pattern without a schema matches.
  std::map<TableName, std::size_t> exact_;
  std::map<std::size_t, TablePattern> others_;
};

/// An SQL query for the oid, nspname and relname of the tables that a wildcard may match, ending where a further
/// condition goes. A partition belongs to its partitioned table.
[[nodiscard]] std::string select_matchable_sql();

}  // namespace outbox
