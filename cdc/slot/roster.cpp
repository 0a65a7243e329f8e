#include "cdc/slot/roster.h"

#include <fmt/core.h>

#include <utility>

#include "base/text.h"

namespace outbox {

namespace {

/// A case of the query for breaks. wal2json would give the new table's rows the ids of the old one's.
constexpr std::string_view kReplacedUnderWal2json = R"(
             WHEN (SELECT pg_relation_size(new.oid) > 0 FROM pg_class new JOIN pg_namespace s ON s.oid = new.relnamespace
                    WHERE s.nspname = (parse_ident(t.table_name))[1]::name AND new.relname = (parse_ident(t.table_name))[2]::name
                      AND NOT EXISTS (SELECT FROM outbox_relay.tables WHERE slot = $1 AND table_oid = new.oid))
             THEN 'was replaced by another, whose rows wal2json cannot tell from its own')";

}  // namespace

// A change holds this lock until others can see it, which can be long after its commit is in the WAL.
Lsn roster_horizon(PgConnection& sql, const std::string& slot) {
  return sql
      .query(R"(
    SELECT CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() ELSE pg_current_wal_insert_lsn() END AS lsn
      FROM pg_advisory_xact_lock_shared(hashtext('outbox_relay tables'), hashtext($1)))",
             {slot})
      .lsn("lsn");
}

CapturedTables read_roster(PgConnection& sql, const std::string& slot) {
  const auto rows = sql.query(R"(
    SELECT number, name, place = cardinality(former_names) + 1 AS is_last, id_prefix, has_uuids, had_rows,
           CASE WHEN is_home THEN table_oid
                ELSE (SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
                       WHERE nspname = (parse_ident(table_name))[1]::name AND relname = (parse_ident(table_name))[2]::name)
           END AS oid,
           CASE WHEN is_home THEN joined_lsn END AS joined_lsn, left_lsn IS NOT NULL AS has_left,
           CASE WHEN is_home THEN left_lsn END AS left_lsn, CASE WHEN is_home THEN renamed_at[place] END AS renamed_at
      FROM (SELECT *, home = (SELECT outbox_relay.home()) AS is_home FROM outbox_relay.tables WHERE slot = $1) t,
           unnest(former_names || table_name) WITH ORDINALITY names (name, place)
     ORDER BY number, place)",
                              {slot});
  CapturedTables tables;
  std::vector<TableName> names;
  std::vector<Lsn> renamed_at;
  std::vector<Oid> oids;
  for (int row = 0; row < rows.size(); ++row) {
    names.push_back(TableName::parse(rows.text("name", row)));
    if (!rows.flag("is_last", row)) {
      renamed_at.push_back(rows.lsn("renamed_at", row));
      continue;
    }
    const auto name = names.back();
    auto& table = tables.emplace_back();
    table.table.name = name;
    table.streamed = {std::exchange(names, {}), static_cast<Oid>(rows.number("oid", row)),
                      static_cast<TableNumber>(rows.number("number", row)), rows.lsn("joined_lsn", row)};
    table.streamed.renamed_at = std::exchange(renamed_at, {});
    if (rows.flag("has_left", row)) table.streamed.left = rows.lsn("left_lsn", row);
    table.outbox = {name.schema, name.name, name.str(), rows.text("id_prefix", row), rows.flag("has_uuids", row)};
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

// An idle relay asks this again and again, so it is one query that gives no row for a table that is in order.
std::optional<std::string> break_in_roster(PgConnection& sql, const CaptureIdentity& capture) {
  const auto& publication = capture.publication;
  const auto published = publication.empty() ? std::nullopt : find_publication(sql, publication, {});
  if (!publication.empty() && !published) return fmt::format("publication {} was dropped", cite(publication));
  const auto by_plugin = published ? fmt::format(R"(
        WHEN c.relispartition THEN 'became a partition'
        WHEN NOT {0} OR c.relkind = 'p' AND NOT {1} OR t.membership_oid <> coalesce(r.oid, {2}) THEN {3})",
                                                 published->publishes_inserts, published->via_root, published->oid,
                                                 quote_text("left publication " + cite(publication)))
                                   : R"(
        WHEN ARRAY[n.nspname, c.relname]::text[] <> parse_ident(t.table_name) THEN 'was renamed')";
  const auto broken = sql.query(fmt::format(R"(
    SELECT * FROM (SELECT t.table_name, CASE
        WHEN t.home <> (SELECT outbox_relay.home()) THEN 'was recorded in another database'
        WHEN c.oid IS NULL THEN CASE WHEN NOT t.may_be_dropped THEN 'was dropped'{3} END
        WHEN c.relpersistence <> 'p' OR c.relkind = 'p' AND (
               SELECT bool_or(p.relpersistence <> 'p' OR p.relkind = 'f') FROM pg_class p WHERE p.oid = ANY (ARRAY({0})))
             THEN 'or a partition of it was made unlogged'
        WHEN c.relkind = 'r' AND c.relhassubclass AND (SELECT count(*) > 0 FROM pg_inherits WHERE inhparent = c.oid)
             THEN 'came to be inherited from'{1} END AS cause
        FROM outbox_relay.tables t LEFT JOIN pg_class c ON c.oid = t.table_oid
        LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
        LEFT JOIN pg_publication_rel r ON r.prrelid = t.table_oid AND r.prpubid = {2}
       WHERE t.slot = $1 AND t.left_lsn IS NULL) tables WHERE cause IS NOT NULL ORDER BY table_name)",
                                            with_partitions_sql("c.oid"), by_plugin, published ? published->oid : 0,
                                            published ? "" : kReplacedUnderWal2json),
                                {capture.slot});
  if (broken.empty()) return std::nullopt;
  return fmt::format("table {} {}{}", broken.text("table_name"), broken.text("cause"),
                     broken.size() > 1 ? fmt::format(" (and {} more tables have changed)", broken.size() - 1) : "");
}

std::vector<std::string> patterns_of(PgConnection& sql, const std::string& slot) {
  const auto rows = sql.query(
      "SELECT DISTINCT matched_by FROM outbox_relay.tables WHERE slot = $1 AND left_lsn IS NULL ORDER BY 1", {slot});
  std::vector<std::string> patterns;
  patterns.reserve(static_cast<std::size_t>(rows.size()));
  for (int row = 0; row < rows.size(); ++row) patterns.push_back(rows.text("matched_by", row));
  return patterns;
}

std::string table_oids_sql(const CaptureIdentity& capture) {
  if (!capture.has_several_tables()) return std::to_string(capture.table_oid);
  return fmt::format("unnest(ARRAY(SELECT table_oid FROM outbox_relay.tables WHERE slot = {} AND left_lsn IS NULL))",
                     quote_text(capture.slot));
}

}  // namespace outbox
