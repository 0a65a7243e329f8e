#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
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
  bool logged = false;  ///< With all its partitions.
  /// One of the tables that INHERIT from it, if any. The stream has their rows under their own names.
  std::string heir;
  bool is_partition = false;
};

struct TableColumns {
  Layout layout;
  std::set<std::string> generated;
  std::set<std::string> computed_on_read;  ///< The generated ones that are virtual. The WAL has NULL for them.
  std::set<std::string> uuids;
};

struct KeyColumn {
  std::string name;
  bool nullable = false;
  std::string equals;  ///< The operator, with its schema, since an extension's type has its own.
};

struct Publication {
  bool publishes_inserts = false;
  bool has_all_tables = false;
  bool via_root = false;
  Oid oid = 0;
};

/// An SQL query for the OIDs of a table and of its partitions at every level. The expression may give a set of tables.
[[nodiscard]] std::string with_partitions_sql(std::string_view table_oid);

[[nodiscard]] std::optional<Table> find_table(PgConnection& sql, const TableName& name);

/// Those that exist.
[[nodiscard]] std::map<Oid, Table> read_tables(PgConnection& sql, std::span<const Oid> oids);

/// An array value, to be passed as a parameter.
[[nodiscard]] std::string oid_array(std::span<const Oid> oids);

/// `name` with the schema that a new table of that name belongs in.
[[nodiscard]] TableName place_for_table(PgConnection& sql, TableName name);

/// Knows every domain, the types of the tables' columns, and `also`, even if those no longer exist.
[[nodiscard]] TypeCatalog read_types(PgConnection& sql, std::span<const Oid> tables, const std::set<Oid>& also = {});
[[nodiscard]] std::map<Oid, TableColumns> read_columns(PgConnection& sql, std::span<const Oid> tables);

/// The shortest unique key that includes `column` and no array, with that column first. Empty if there is none.
[[nodiscard]] std::vector<KeyColumn> find_key(PgConnection& sql, const Table& table, const std::string& column);

/// The columns that decide, at any level, which partition a row is in.
[[nodiscard]] std::set<std::string> partitioning_columns(PgConnection& sql, const Table& table);

[[nodiscard]] std::optional<Publication> find_publication(PgConnection& sql, const std::string& name);

/// The tables whose rows a publication sends under their own names, which for a partitioned one needs via_root.
[[nodiscard]] std::set<Oid> published_tables(PgConnection& sql, const std::string& publication);

/// A column whose values do not reach the stream.
struct WithheldColumn {
  Oid table = 0;
  std::string name;
  bool is_generated = false;
  bool is_virtual = false;
};

/// The publication is empty for wal2json.
[[nodiscard]] std::vector<WithheldColumn> withheld_columns(PgConnection& sql, const std::string& publication,
                                                           std::span<const Oid> tables);

/// By table, for those that are listed in the publication with one.
[[nodiscard]] std::map<Oid, std::string> row_filters(PgConnection& sql, const std::string& publication);

[[nodiscard]] std::string server_setting(PgConnection& sql, const std::string& name);

}  // namespace outbox
