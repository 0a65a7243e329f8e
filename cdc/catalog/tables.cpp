#include "cdc/catalog/tables.h"

#include <algorithm>

#include "telemetry/log.h"

namespace outbox {
namespace {

Oid oid_in(const Result& result, const char* column, int row = 0) {
  return static_cast<Oid>(result.number(column, row));
}

/// Ends where the condition goes.
std::string select_tables_sql() {
  return fmt::format(R"(
    SELECT c.oid, n.nspname, c.relname, c.relkind, c.relispartition,
           CASE c.relkind WHEN 'p' THEN (SELECT bool_and(p.relpersistence = 'p' AND p.relkind <> 'f') FROM pg_class p
                                          WHERE p.oid = ANY (ARRAY({})))
                          ELSE c.relpersistence = 'p' AND c.relkind <> 'f' END AS logged,
           CASE WHEN c.relkind = 'r' AND c.relhassubclass
                THEN (SELECT min(inhrelid)::regclass FROM pg_inherits WHERE inhparent = c.oid) END AS heir
      FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE )",
                     with_partitions_sql("c.oid"));
}

Table table_in(const Result& rows, int row) {
  return {{rows.text("nspname", row), rows.text("relname", row)},
          oid_in(rows, "oid", row),
          rows.text("relkind", row) == "r",
          rows.text("relkind", row) == "p",
          rows.flag("logged", row),
          rows.text("heir", row),
          rows.flag("relispartition", row)};
}

}  // namespace

std::string oid_array(std::span<const Oid> oids) {
  return array_literal(std::vector<std::int64_t>{oids.begin(), oids.end()});
}

// Not pg_partition_tree(), which locks every partition.
std::string with_partitions_sql(std::string_view table_oid) {
  return fmt::format(
      "WITH RECURSIVE tree (member) AS (SELECT {}::oid UNION SELECT inhrelid FROM pg_inherits, tree, pg_class parent"
      " WHERE inhparent = member AND parent.oid = member AND parent.relkind = 'p') SELECT member FROM tree",
      table_oid);
}

// Not to_regclass(), which needs USAGE on the schema.
std::optional<Table> find_table(PgConnection& sql, const TableName& name) {
  const auto row = sql.query(
      select_tables_sql() + "c.relname = $2 AND n.nspname = ANY ($1) ORDER BY array_position($1, n.nspname) LIMIT 1",
      {array_literal(name.schema.empty() ? sql.user_schemas() : std::vector{name.schema}), name.name});
  return row.empty() ? std::nullopt : std::optional{table_in(row, 0)};
}

std::map<Oid, Table> read_tables(PgConnection& sql, std::span<const Oid> oids) {
  const auto rows = sql.query(select_tables_sql() + "c.oid = ANY ($1)", {oid_array(oids)});
  std::map<Oid, Table> tables;
  for (int row = 0; row < rows.size(); ++row) tables[oid_in(rows, "oid", row)] = table_in(rows, row);
  return tables;
}

TableName place_for_table(PgConnection& sql, TableName name) {
  // For a role named outbox_relay, the default search path starts with our own schema.
  const auto is_theirs = [](const std::string& schema) { return schema != "outbox_relay"; };
  if (name.schema.empty()) name.schema = *std::ranges::find_if(sql.user_schemas(), is_theirs);
  return name;
}

// Every domain and enum is read, since the stream may hold rows from before a column was dropped.
TypeCatalog read_types(PgConnection& sql, std::span<const Oid> tables, const std::set<Oid>& also) {
  const auto rows = sql.query(R"(
    SELECT oid, typbasetype FROM pg_type
     WHERE typtype IN ('d', 'e')
        OR oid = ANY (ARRAY(SELECT DISTINCT atttypid FROM pg_attribute WHERE attrelid = ANY ($1) AND atttypid >= 16384)))",
                              {oid_array(tables)});
  TypeCatalog types;
  for (int row = 0; row < rows.size(); ++row) {
    const auto base = oid_in(rows, "typbasetype", row);
    types.base_types[oid_in(rows, "oid", row)] = base == 0 ? oid_in(rows, "oid", row) : base;
    if (base >= 16384) types.base_types.try_emplace(base, base);
  }
  // Without this, a type that was dropped under a backlog would make the stream reopen for ever.
  for (const auto type : also) {
    if (types.base_types.try_emplace(type, type).second)
      log::warning("the slot has a column whose type (OID {}) is no longer in use; its values are read as text", type);
  }
  return types;
}

std::map<Oid, TableColumns> read_columns(PgConnection& sql, std::span<const Oid> tables) {
  constexpr Oid kUuid = 2950;
  const auto types = read_types(sql, tables);
  std::map<Oid, TableColumns> all;
  const auto rows = sql.query(R"(
    SELECT attrelid, attname, atttypid, attgenerated FROM pg_attribute
     WHERE attrelid = ANY ($1) AND attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum)",
                              {oid_array(tables)});
  for (int row = 0; row < rows.size(); ++row) {
    auto& columns = all[oid_in(rows, "attrelid", row)];
    const auto name = rows.text("attname", row);
    const auto type = oid_in(rows, "atttypid", row);
    const auto generated = rows.text("attgenerated", row);
    columns.layout.push_back({name, types.kind_of(type)});
    if (!generated.empty()) columns.generated.insert(name);
    if (generated == "v") columns.computed_on_read.insert(name);
    if (type == kUuid || (types.base_types.contains(type) && types.base_types.at(type) == kUuid))
      columns.uuids.insert(name);
  }
  return all;
}

std::vector<KeyColumn> find_key(PgConnection& sql, const Table& table, const std::string& column) {
  const auto rows = sql.query(R"(
    SELECT attname, attnotnull, (SELECT format('OPERATOR(%s.=)', opcnamespace::regnamespace) FROM pg_opclass
                                  WHERE oid = indclass[array_position(key, attnum) - 1]) AS equals
      FROM pg_attribute,
           (SELECT key, indclass FROM pg_index, LATERAL (SELECT indkey[0:indnkeyatts - 1] AS key) k
             WHERE indrelid = $1 AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
               AND NOT EXISTS (SELECT FROM pg_attribute, pg_type t
                                WHERE attrelid = $1 AND attnum = ANY (key) AND t.oid = atttypid AND typcategory = 'A')
               AND (SELECT attnum FROM pg_attribute WHERE attrelid = $1 AND attname = $2) = ANY (key)
             ORDER BY indnkeyatts, indisprimary DESC, indexrelid LIMIT 1) shortest
     WHERE attrelid = $1 AND attnum = ANY (key) ORDER BY attname <> $2, attnum)",
                              {std::to_string(table.oid), column});
  std::vector<KeyColumn> key;
  key.reserve(static_cast<std::size_t>(rows.size()));
  for (int row = 0; row < rows.size(); ++row)
    key.push_back({rows.text("attname", row), !rows.flag("attnotnull", row), rows.text("equals", row)});
  return key;
}

// Such a column is recorded as an internal part of its table, also if the key has it only in an expression.
std::set<std::string> partitioning_columns(PgConnection& sql, const Table& table) {
  const auto rows = sql.query(R"(
    SELECT attname FROM pg_depend JOIN pg_attribute ON attrelid = objid AND attnum = objsubid
     WHERE classid = 'pg_class'::regclass AND refclassid = classid AND refobjid = objid AND refobjsubid = 0
       AND deptype = 'i' AND objid = ANY (ARRAY()" +
                              with_partitions_sql(std::to_string(table.oid)) + "))");
  std::set<std::string> names;
  for (int row = 0; row < rows.size(); ++row) names.insert(rows.text("attname", row));
  return names;
}

std::optional<Publication> find_publication(PgConnection& sql, const std::string& name) {
  const auto row =
      sql.query("SELECT oid, pubinsert, puballtables, pubviaroot FROM pg_publication WHERE pubname = $1", {name});
  if (row.empty()) return std::nullopt;
  return Publication{row.flag("pubinsert"), row.flag("puballtables"), row.flag("pubviaroot"), oid_in(row, "oid")};
}

std::set<Oid> published_tables(PgConnection& sql, const std::string& publication) {
  const auto rows = sql.query("SELECT relid FROM pg_get_publication_tables($1)", {publication});
  std::set<Oid> oids;
  for (int row = 0; row < rows.size(); ++row) oids.insert(oid_in(rows, "relid", row));
  return oids;
}

// Column lists came with 15, and the sending of generated columns with 18.
std::vector<WithheldColumn> withheld_columns(PgConnection& sql, const std::string& publication,
                                             std::span<const Oid> tables) {
  const int version = sql.server_version();
  if (publication.empty() && version < 180000) return {};
  const auto rows = sql.query(
      fmt::format(
          R"(
    WITH lists AS MATERIALIZED (
      SELECT prrelid, {0} AS columns FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
       WHERE pubname = $1 AND {0} IS NOT NULL)
    SELECT attrelid, attname, attgenerated FROM pg_attribute LEFT JOIN lists ON prrelid = attrelid
     WHERE attrelid = ANY ($2) AND attnum > 0 AND NOT attisdropped AND (attgenerated <> '' OR prrelid IS NOT NULL)
       AND (attgenerated = 'v' OR $1 <> '' AND coalesce(attnum <> ALL (columns), NOT {1})))",
          version < 150000 ? "NULL::int2[]" : "prattrs::int2[]",
          version < 180000 ? "false" : "EXISTS (SELECT FROM pg_publication WHERE pubname = $1 AND pubgencols = 's')"),
      {publication, oid_array(tables)});
  std::vector<WithheldColumn> columns;
  for (int row = 0; row < rows.size(); ++row) {
    const auto generated = rows.text("attgenerated", row);
    columns.push_back({oid_in(rows, "attrelid", row), rows.text("attname", row), !generated.empty(), generated == "v"});
  }
  return columns;
}

std::map<Oid, std::string> row_filters(PgConnection& sql, const std::string& publication) {
  std::map<Oid, std::string> filters;
  if (sql.server_version() < 150000) return filters;
  const auto rows = sql.query(R"(
    SELECT prrelid, pg_get_expr(prqual, prrelid) AS filter FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid
     WHERE pubname = $1 AND prqual IS NOT NULL)",
                              {publication});
  for (int row = 0; row < rows.size(); ++row) filters[oid_in(rows, "prrelid", row)] = rows.text("filter", row);
  return filters;
}

std::string server_setting(PgConnection& sql, const std::string& name) {
  // Unlike current_setting(), the view gives the base unit, and no error for what is unknown or hidden.
  return sql.query("SELECT (SELECT setting FROM pg_settings WHERE name = $1) AS value", {name}).text("value");
}

}  // namespace outbox
