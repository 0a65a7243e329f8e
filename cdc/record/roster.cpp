#include "cdc/record/roster.h"

#include <fmt/core.h>

#include <utility>

#include "base/text.h"
#include "cdc/record/schema.h"

namespace outbox {

// It takes no lock, so a sign-up that is still open holds up nobody else's events.
RosterState read_roster_state(PgConnection& sql, const std::string& slot) {
  RosterState state{find_ended_transactions(sql)};
  if (!has_schema(sql)) return state;
  const auto rows = sql.query(R"(
    SELECT md5(concat((SELECT to_jsonb(s) - '{server_starts, destination, wildcards, cleaner, accounted_from}'::text[] FROM outbox_relay.slots s WHERE slot = $1),
                      string_agg((to_jsonb(t) - 'guard')::text, '' ORDER BY number))) AS digest
      FROM outbox_relay.roster t WHERE slot = $1)",
                              {slot});
  state.digest = rows.text("digest");
  return state;
}

CapturedTables read_roster(PgConnection& sql, const std::string& slot) {
  const auto rows = sql.query(R"(
    SELECT number, table_oid AS oid, id_prefix, has_uuids, had_rows, joined_lsn, left_lsn, position_prefix,
           position_prefix IS NOT NULL AS counts_alone, restored_from, restored_up_to, item ->> 'name' AS name, item ->> 'until' AS until
      FROM outbox_relay.local_roster($1),
           jsonb_array_elements(former_names || jsonb_build_object('name', table_name)) WITH ORDINALITY names (item, place)
     ORDER BY number, place)",
                              {slot});
  CapturedTables tables;
  std::vector<TableName> names;
  std::vector<Lsn> renamed_at;
  std::vector<Oid> oids;
  for (int row = 0; row < rows.size(); ++row) {
    names.push_back(TableName::parse(rows.text("name", row)));
    if (!rows.text("until", row).empty()) {
      renamed_at.push_back(rows.lsn("until", row));
      continue;
    }
    const auto name = names.back();
    auto& table = tables.emplace_back();
    table.table.name = name;
    table.streamed = {std::exchange(names, {}), static_cast<Oid>(rows.number("oid", row)),
                      static_cast<TableNumber>(rows.number("number", row)), rows.lsn("joined_lsn", row)};
    table.streamed.renamed_at = std::exchange(renamed_at, {});
    if (!rows.text("left_lsn", row).empty()) table.streamed.left = rows.lsn("left_lsn", row);
    table.outbox = {name.schema, name.name, {}, rows.text("id_prefix", row), rows.flag("has_uuids", row)};
    if (rows.flag("counts_alone", row)) table.outbox.position_prefix = rows.text("position_prefix", row);
    table.outbox.restored_from = parse_integer<TableNumber>(rows.text("restored_from", row));
    table.outbox.restored_up_to = rows.text("restored_up_to", row);
    table.had_rows = rows.flag("had_rows", row);
    if (!table.streamed.left) oids.push_back(table.streamed.oid);
  }
  const auto existing = read_tables(sql, oids);
  for (auto& table : tables) {
    table.is_there = !table.streamed.left && existing.contains(table.streamed.oid);
    if (table.is_there) table.table = existing.at(table.streamed.oid);
  }
  return tables;
}

std::vector<std::string> patterns_of(PgConnection& sql, const std::string& slot) {
  const auto rows = sql.query(
      "SELECT DISTINCT CASE number WHEN 0 THEN table_name ELSE matched_by END AS pattern "
      "FROM outbox_relay.roster WHERE slot = $1 AND left_lsn IS NULL ORDER BY 1",
      {slot});
  std::vector<std::string> patterns;
  patterns.reserve(static_cast<std::size_t>(rows.size()));
  for (int row = 0; row < rows.size(); ++row) patterns.push_back(rows.text("pattern", row));
  return patterns;
}

std::string table_oids_sql(const std::string& slot) {
  return fmt::format("unnest(ARRAY(SELECT table_oid FROM outbox_relay.roster WHERE slot = {} AND left_lsn IS NULL))",
                     quote_text(slot));
}

}  // namespace outbox
