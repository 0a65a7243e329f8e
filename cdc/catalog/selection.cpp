#include "cdc/catalog/selection.h"

#include <fmt/core.h>

#include <algorithm>

namespace outbox {

Selection::Selection(PgConnection& sql, const std::vector<TablePattern>& patterns) : search_path_(sql.user_schemas()) {
  for (std::size_t index = 0; const auto& pattern : patterns) {
    const auto& name = pattern.text;
    const auto found = !pattern.is_wild() && name.schema.empty() ? find_table(sql, name) : std::nullopt;
    add(index++, pattern, found ? found->name : name);
  }
}

Selection::Selection(const std::vector<TablePattern>& patterns) : search_path_{"public"} {
  for (std::size_t index = 0; const auto& pattern : patterns)
    add(index++, pattern, {pattern.text.schema.empty() ? "public" : pattern.text.schema, pattern.text.name});
}

void Selection::add(std::size_t index, const TablePattern& pattern, const TableName& name) {
  if (pattern.is_wild() || name.schema.empty()) {
    others_[index] = pattern;
  } else {
    exact_.try_emplace(name, index);
  }
}

std::optional<std::size_t> Selection::first_match(const TableName& table) const {
  const auto named = exact_.contains(table) ? std::optional{exact_.at(table)} : std::nullopt;
  for (const auto& [index, pattern] : others_) {
    if (named && *named < index) break;
    if (pattern.matches(table) && (!pattern.text.schema.empty() || std::ranges::count(search_path_, table.schema) > 0))
      return index;
  }
  return named;
}

// One part for each wildcard, so that each can use the index on the names.
std::string Selection::matches_sql() const {
  std::vector<std::string> schemas;
  std::vector<std::string> names;
  std::vector<std::int64_t> indexes;
  for (const auto& [name, index] : exact_) {
    schemas.push_back(name.schema);
    names.push_back(name.name);
    indexes.push_back(static_cast<std::int64_t>(index));
  }
  auto query = fmt::format(R"(
      SELECT c.oid, nspname, relname, index FROM unnest({}::name[], {}::name[], {}::int[]) wanted (nspname, relname, index)
        JOIN pg_namespace n USING (nspname),
             LATERAL (SELECT oid FROM pg_class WHERE relname = wanted.relname AND relnamespace = n.oid LIMIT 1) c)",
                           quote_text(array_literal(schemas)), quote_text(array_literal(names)),
                           quote_text(array_literal(indexes)));
  for (const auto& [index, pattern] : others_) {
    query += fmt::format(R"(
      UNION ALL SELECT c.oid, nspname, relname, {} FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
       WHERE {} AND relkind IN ('r', 'p') AND NOT relispartition AND relpersistence <> 't' AND c.oid >= 16384
         AND nspname <> 'information_schema' AND (nspname <> 'outbox_relay' OR relname <> ALL ({})))",
                         index, pattern.matches_sql("nspname", "relname"), kOwnTables);
    if (pattern.text.schema.empty())
      query += fmt::format(" AND nspname = ANY ({})", quote_text(array_literal(search_path_)));
  }
  return query;
}

std::map<Oid, TableName> Selection::find_tables(PgConnection& sql) const {
  const auto rows = sql.query(matches_sql());
  std::map<Oid, TableName> found;
  for (int row = 0; row < rows.size(); ++row)
    found[static_cast<Oid>(rows.number("oid", row))] = {rows.text("nspname", row), rows.text("relname", row)};
  return found;
}

}  // namespace outbox
