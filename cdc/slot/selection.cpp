#include "cdc/slot/selection.h"

#include <algorithm>

namespace outbox {

std::string select_matchable_sql() {
  return R"(SELECT c.oid, nspname, relname FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
     WHERE relkind IN ('r', 'p') AND NOT relispartition AND relpersistence <> 't' AND c.oid >= 16384
       AND nspname <> 'information_schema' AND (nspname <> 'outbox_relay' OR relname NOT IN
           ('schema_version', 'slots', 'parked', 'park_requests', 'positions', 'stalls', 'deferred', 'tables')) AND )";
}

Selection::Selection(PgConnection& sql, const std::vector<TablePattern>& patterns) {
  for (std::size_t index = 0; index < patterns.size(); ++index) {
    const auto& pattern = patterns[index];
    auto name = pattern.text;
    if (!pattern.is_wild() && name.schema.empty()) name = find_table(sql, name).value_or(Table{name}).name;
    if (pattern.is_wild() || name.schema.empty()) {
      others_[index] = pattern;
    } else {
      exact_.try_emplace(name, index);
    }
  }
  if (std::ranges::none_of(others_, [](const auto& other) { return other.second.text.schema.empty(); })) return;
  const auto rows = sql.query("SELECT unnest(current_schemas(false) || 'public'::name) AS name");
  for (int row = 0; row < rows.size(); ++row) search_path_.insert(rows.text("name", row));
}

std::optional<std::size_t> Selection::first_match(const TableName& table) const {
  const auto named = exact_.contains(table) ? std::optional{exact_.at(table)} : std::nullopt;
  for (const auto& [index, pattern] : others_) {
    if (named && *named < index) break;
    if (pattern.matches(table) && (!pattern.text.schema.empty() || search_path_.contains(table.schema))) return index;
  }
  return named;
}

std::optional<std::size_t> Selection::closest_match(const TableName& table) const {
  return exact_.contains(table) ? exact_.at(table) : first_match(table);
}

// One query for each wildcard, so that each can use the index on the names.
std::map<Oid, TableName> Selection::find_tables(PgConnection& sql) const {
  std::map<Oid, TableName> found;
  const auto add = [&](const Result& rows) {
    for (int row = 0; row < rows.size(); ++row) {
      TableName name{rows.text("nspname", row), rows.text("relname", row)};
      if (first_match(name)) found[static_cast<Oid>(rows.number("oid", row))] = std::move(name);
    }
  };
  for (const auto& [index, pattern] : others_)
    add(sql.query(select_matchable_sql() + pattern.matches_sql("nspname", "relname")));
  if (exact_.empty()) return found;
  std::vector<std::string> schemas;
  std::vector<std::string> names;
  for (const auto& [name, index] : exact_) {
    schemas.push_back(name.schema);
    names.push_back(name.name);
  }
  add(sql.query(R"(SELECT c.oid, nspname, relname FROM unnest($1::name[], $2::name[]) wanted (nspname, relname)
                     JOIN pg_namespace n USING (nspname),
           LATERAL (SELECT oid FROM pg_class WHERE relname = wanted.relname AND relnamespace = n.oid LIMIT 1) c)",
                {array_literal(schemas), array_literal(names)}));
  return found;
}

}  // namespace outbox
