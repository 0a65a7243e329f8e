#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cdc/decode/types.h"
#include "cdc/pg/connection.h"

// These read only the system catalogs, so they need no privilege on the table or its schema.
namespace outbox {

struct Table {
  TableName name;
  Oid oid = 0;
  bool ordinary = false;
  bool partitioned = false;
  /// Renaming a table rewrites the catalog row of its type, and so does a new owner: this is "owner/xmin" of that row.
  std::string name_stamp;
  bool logged = false;  ///< With all its partitions.
  /// One of the tables that INHERIT from it, if any. The stream has their rows under their own names.
  std::string heir;
};

struct TableColumns {
  Layout layout;
  std::set<std::string> generated;
  std::set<std::string> computed_on_read;  ///< The generated ones that are virtual. The WAL has NULL for them.
};

struct KeyColumn {
  std::string name;
  bool nullable = false;
};

struct Publication {
  bool publishes_inserts = false;
  bool has_table = false;  ///< Under the table's own name, which for a partitioned one needs via_root.
  bool via_root = false;
  Oid membership = 0;  ///< Changes if the table is removed and added again, or the publication is recreated.
  std::string row_filter;
  Oid oid = 0;
};

/// SQL expressions for Table::name_stamp and Publication::membership, from expressions for the table's OID and the
/// publication's name. They are NULL if there is no such table or publication.
[[nodiscard]] std::string name_stamp_sql(std::string_view table_oid);
[[nodiscard]] std::string membership_sql(std::string_view publication, std::string_view table_oid);

/// An SQL query for the OIDs of a table and of its partitions at every level.
[[nodiscard]] std::string with_partitions_sql(std::string_view table_oid);

[[nodiscard]] std::optional<Table> find_table(PgConnection& sql, const TableName& name);

/// `name` with the schema that a new table of that name belongs in.
[[nodiscard]] TableName place_for_table(PgConnection& sql, TableName name);

/// Knows every domain, the types of the table's columns, and `also`, even if those no longer exist.
[[nodiscard]] TypeCatalog read_types(PgConnection& sql, const Table& table, const std::set<Oid>& also = {});
[[nodiscard]] TableColumns read_columns(PgConnection& sql, const Table& table);

/// The shortest unique key that includes `column` and no array, with that column first. Empty if there is none.
[[nodiscard]] std::vector<KeyColumn> find_key(PgConnection& sql, const Table& table, const std::string& column);

/// The columns that decide, at any level, which partition a row is in.
[[nodiscard]] std::set<std::string> partitioning_columns(PgConnection& sql, const Table& table);

[[nodiscard]] std::optional<Publication> find_publication(PgConnection& sql, const std::string& name,
                                                          const Table& table);

/// The table's columns that the publication does not send.
[[nodiscard]] std::set<std::string> unpublished_columns(PgConnection& sql, const std::string& publication,
                                                        const Table& table);

[[nodiscard]] std::string server_setting(PgConnection& sql, const std::string& name);

}  // namespace outbox
