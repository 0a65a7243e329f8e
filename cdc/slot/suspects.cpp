#include "cdc/slot/suspects.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "base/text.h"
#include "cdc/record/catalog_version.h"
#include "cdc/slot/wal_scan.h"

namespace outbox {
namespace {

constexpr std::size_t kMostBystanders = 1000;

/// An SQL condition: that transaction may lie in what the slot $1 has not passed.
std::string is_recent_sql(std::string_view xid) {
  return fmt::format("age({}) BETWEEN 0 AND (SELECT age(catalog_xmin) FROM pg_replication_slots WHERE slot_name = $1)",
                     xid);
}

}  // namespace

Suspects::Suspects(PgConnection& sql, const Capture& capture, const std::string& slot)
    : is_json_(capture.plugin == Plugin::wal2json) {
  auto changed = find_changed_tables(sql, capture.record);
  for (const auto& table : capture.tables) {
    if (changed.erase(table.streamed.number) > 0 && table.is_read()) tables_.push_back(&table);
  }
  if (!changed.empty()) throw Error{Fault::outdated, "a table has joined the slot"};
  if (tables_.empty()) return;
  read_shapes(sql, slot);
  read_holders(sql, capture, slot);
  add_former_names(sql, capture);
}

// The row of a system column is as old as its table, so a column whose row has the same writer was never altered.
void Suspects::read_shapes(PgConnection& sql, const std::string& slot) {
  std::map<Oid, std::vector<std::string>> shapes;
  std::vector<Oid> oids;
  for (const auto* table : tables_) shapes[oids.emplace_back(table->table.oid)];
  const auto columns = sql.query(fmt::format(R"(
    SELECT a.attrelid, a.attname, quote_ident(a.attname) AS quoted FROM pg_attribute a JOIN pg_attribute made USING (attrelid)
     WHERE attrelid = ANY ($2) AND made.attnum = -1 AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = ''
       AND (a.xmin = made.xmin OR NOT {}) ORDER BY a.attname)",
                                             is_recent_sql("a.xmin")),
                                 {slot, oid_array(oids)});
  for (int row = 0; row < columns.size(); ++row) {
    shapes[static_cast<Oid>(columns.number("attrelid", row))].push_back(
        is_json_ ? R"({"name":)" + json_string(columns.text("attname", row)) + ","
                 : " " + columns.text("quoted", row) + "[");
  }
  for (auto& [oid, shape] : shapes) shapes_.insert(std::move(shape));
  const auto past = sql.query(fmt::format(R"(
    SELECT bool_or(relkind = 'r' AND relhassubclass) AS had_heir,
           bool_or(relkind = 'p' OR EXISTS (SELECT FROM unnest(ARRAY[y.xmin, n.xmin]) x WHERE {} AND x <> made.xmin AND (age(x) < age(made.xmin) OR age(made.xmin) < 0 OR x = y.xmin))) AS had_other_names
      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_type y ON y.oid = reltype
      JOIN pg_attribute made ON attrelid = c.oid AND attnum = -1 WHERE c.oid = ANY ($2))",
                                          is_recent_sql("x")),
                              {slot, oid_array(oids)});
  had_heir_ = past.flag("had_heir");
  had_other_names_ = past.flag("had_other_names");
}

// Inheriting, and ceasing to, rewrite the rows of a table's columns. A new name rewrites that of its type or its
// schema. So do a new owner and a GRANT, but together with a row in pg_shdepend or that of the TOAST table.
void Suspects::read_holders(PgConnection& sql, const Capture& capture, const std::string& slot) {
  std::map<Oid, const CapturedTable*> roots;
  std::vector<Oid> oids;
  for (const auto* table : tables_) roots[oids.emplace_back(table->table.oid)] = table;
  std::set<TableName> roster;
  for (const auto& table : capture.tables) {
    if (is_json_) roster.insert(table.streamed.names.begin(), table.streamed.names.end());
    if (table.is_there) roster.insert(table.table.name);
  }
  const auto rows =
      sql.query(fmt::format(R"(
    SELECT nspname, relname, format('table %I.%I', nspname, relname) AS start, root,
           {} AND EXISTS (SELECT FROM pg_attribute a WHERE attrelid = c.oid AND attnum > 0 AND {}) AS may_have_been_heir,
           named_by, named_by = made.xmin AS was_made_so
      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_type y ON y.oid = reltype
      JOIN pg_attribute made ON attrelid = c.oid AND attnum = -1
      LEFT JOIN LATERAL (
        SELECT x AS named_by FROM unnest(ARRAY[y.xmin, CASE WHEN n.oid NOT IN (SELECT relnamespace FROM pg_class WHERE oid = ANY ($2)) THEN n.xmin END]) x
         WHERE {} AND (x = made.xmin OR x <> ALL (ARRAY(
                 SELECT xmin FROM pg_class WHERE oid = c.reltoastrelid UNION ALL
                 SELECT xmin FROM pg_shdepend WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
                    AND classid = ANY ('{{pg_class, pg_type, pg_namespace}}'::regclass[]::oid[]) AND objid IN (c.oid, y.oid, n.oid))))
         ORDER BY age(x) LIMIT 1) naming ON true
      LEFT JOIN (SELECT member, root FROM unnest($2::oid[]) root, LATERAL ({}) parts) members ON member = c.oid
     WHERE relkind IN ('r', 'm') AND nspname NOT IN ('pg_catalog', 'information_schema')
     ORDER BY relpages + coalesce((SELECT relpages FROM pg_class WHERE oid = c.reltoastrelid), 0)::bigint DESC)",
                            had_heir_, is_recent_sql("a.xmin"), is_recent_sql("x"), with_partitions_sql("root")),
                {slot, oid_array(oids)});
  for (int row = 0; row < rows.size(); ++row) {
    const TableName name{rows.text("nspname", row), rows.text("relname", row)};
    const auto root = roots.find(static_cast<Oid>(rows.number("root", row)));
    const Holder holder{root == roots.end() ? nullptr : root->second, roster.contains(name),
                        rows.flag("may_have_been_heir", row), parse_integer<std::uint32_t>(rows.text("named_by", row)),
                        rows.flag("was_made_so", row)};
    holders_[is_json_ ? json_members_naming(name) : rows.text("start", row)] = holder;
    if (holder.is_bystander() && bystanders_.size() < kMostBystanders) bystanders_.push_back(name);
  }
}

// wal2json has sent the rows that came under such a name. pgoutput has to have sent them.
void Suspects::add_former_names(PgConnection& sql, const Capture& capture) {
  for (const auto& table : capture.tables | std::views::reverse) {
    for (const auto& name : table.streamed.names) {
      if (table.is_there && name == table.table.name) continue;
      const auto start =
          is_json_ ? json_members_naming(name)
                   : sql.query("SELECT format('table %I.%I', $1::text, $2::text) AS start", {name.schema, name.name})
                         .text("start");
      holders_.try_emplace(start, Holder{&table, true});
    }
  }
}

std::optional<Suspects::Insert> Suspects::read_insert(std::string_view frame) const {
  if (!frame.starts_with(is_json_ ? R"({"action":"I")" : "table ")) return std::nullopt;
  auto end = frame.find(is_json_ ? R"(,"columns":)" : ": ");
  // A colon in a name is within quotes.
  while (!is_json_ && end != std::string_view::npos && std::ranges::count(frame.substr(0, end), '"') % 2 == 1)
    end = frame.find(": ", end + 1);
  if (end == std::string_view::npos || (!is_json_ && !frame.substr(end).starts_with(": INSERT:"))) return std::nullopt;
  Insert insert{frame.substr(0, end)};
  if (is_json_) {
    const auto names = insert.table.find(R"("schema":)");
    const auto head = insert.table.substr(0, names - 1);  // it ends with the xid
    insert.xid = parse_integer<std::uint32_t>(head.substr(head.rfind(':') + 1)).value();
    insert.table.remove_prefix(names);
  }
  if (const auto holder = holders_.find(insert.table); holder != holders_.end()) insert.holder = &holder->second;
  return insert;
}

bool Suspects::may_own(const Insert& insert) const {
  const auto* holder = insert.holder;
  if (holder == nullptr) return had_heir_ || had_other_names_;
  if (holder->is_bystander()) return false;
  if (holder->may_have_been_heir) return true;
  const auto named_after = static_cast<std::int32_t>(holder->named_by.value() - insert.xid);
  return had_other_names_ && (named_after > 0 || (named_after == 0 && !holder->was_made_so));
}

bool Suspects::looks_alike(std::string_view frame) const {
  const auto has = [&](const std::string& column) { return frame.find(column) != std::string_view::npos; };
  return std::ranges::any_of(shapes_, [&](const auto& shape) { return std::ranges::all_of(shape, has); });
}

std::string Suspects::name_of(const Insert& insert) const {
  if (!is_json_) return std::string{insert.table.substr(insert.table.find(' ') + 1)};
  const auto start = nlohmann::json::parse("{" + std::string{insert.table} + "}");
  return TableName{start.at("schema"), start.at("table")}.str();
}

std::string Suspects::description() const { return table_and_more(tables_.front()->table.name.str(), tables_.size()); }

}  // namespace outbox
