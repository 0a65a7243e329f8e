#include "cdc/slot/gaps.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggestion.h"
#include "base/text.h"

namespace outbox {

Error gap_error(const std::string& cause) {
  return {
      Fault::gap, cause + ", so events may have been missed",
      fmt::format("recover with {} and a replay or backfill, as docs/recovery.md says", suggest("init --accept-gap"))};
}

std::string suggest_backfill(const std::string& flags, const std::string& condition) {
  return suggest("backfill" + flags + (condition.empty() ? " --all" : " --where " + shell_word(condition)));
}

std::string describe_lost_record(const std::string& slot) {
  return fmt::format("the record of slot {} was dropped, with its position and any parked or deferred events", slot);
}

// An idle relay asks this again and again, so it is one query that gives no row for a table that is in order.
std::optional<std::string> find_gap(PgConnection& sql, const SlotRecord& record) {
  const auto& name = record.publication;
  const auto publication = name.empty() ? std::nullopt : find_publication(sql, name);
  if (!name.empty() && !publication) return fmt::format("publication {} was dropped", cite(name));
  // A table that left the publication and came back has a new membership. One that was published with its schema, and
  // is now listed by name as well, has lost nothing. A publication of all tables lists only its exceptions.
  const auto by_plugin =
      publication
          ? fmt::format(R"(
        WHEN NOT {0} OR c.relkind = 'p' AND NOT {1} OR {5} AND r.oid IS NOT NULL
          OR t.membership_oid::oid <> coalesce(r.oid, {2}) AND (t.membership_oid <> {2} OR to_jsonb(r) ->> 'prqual' IS NOT NULL)
          OR (c.relispartition OR r.oid IS NULL AND NOT {5}) AND c.oid NOT IN (SELECT relid FROM pg_get_publication_tables({3})) THEN {4})",
                        publication->publishes_inserts, publication->via_root, publication->oid, quote_text(name),
                        quote_text("left publication " + cite(name)), publication->has_all_tables)
          : R"(
        WHEN ARRAY[n.nspname, c.relname]::text[] <> parse_ident(t.table_name) THEN 'was renamed')";
  // A tenant may be dropped, and its name used again. Only wal2json would give the new one's rows the old one's ids.
  const auto gaps =
      sql.query(fmt::format(R"(
    SELECT * FROM (SELECT t.table_name, CASE
        WHEN t.home <> (SELECT outbox_relay.home()) THEN 'was recorded in another database'
        WHEN (NOT t.may_be_dropped OR c.oid IS NULL AND {3}) AND (
               SELECT NOT t.may_be_dropped OR pg_relation_size(new.oid) > 0 FROM pg_class new
                WHERE new.relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = (parse_ident(t.table_name))[1]::name)
                  AND new.relname = (parse_ident(t.table_name))[2]::name AND new.oid <> t.table_oid::oid AND new.relkind IN ('r', 'p')
                  AND NOT EXISTS (SELECT FROM outbox_relay.roster WHERE slot = $1 AND table_oid = new.oid::bigint))
             THEN 'was replaced by another'
        WHEN c.oid IS NULL THEN CASE WHEN NOT t.may_be_dropped THEN 'was dropped' END
        WHEN c.relpersistence <> 'p' OR c.relkind = 'p' AND (
               SELECT bool_or(p.relpersistence <> 'p' OR p.relkind = 'f') FROM pg_class p WHERE p.oid = ANY (ARRAY({0})))
             THEN 'or a partition of it was made unlogged'
        WHEN c.relfilenode <> c.oid AND (
               SELECT bool_or(strpos(t.catalog_version, version) = 0 AND age(written_by) BETWEEN 0 AND age(coalesce(oldest_open::xid, catalog_xmin)))
                 FROM outbox_relay.unexplained_rewrites(c.oid), pg_replication_slots,
                      (SELECT min(oldest_open) AS oldest_open FROM outbox_relay.positions WHERE slot = $1) seen
                WHERE slot_name = $1)
             THEN 'or a partition of it seems to have been unlogged for a time'
        WHEN c.relkind = 'r' AND c.relhassubclass AND (SELECT count(*) > 0 FROM pg_inherits WHERE inhparent = c.oid)
             THEN 'came to be inherited by ' || (SELECT min(inhrelid)::regclass FROM pg_inherits WHERE inhparent = c.oid){1} END AS cause
        FROM outbox_relay.roster t LEFT JOIN pg_class c ON c.oid = t.table_oid::oid
        LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
        LEFT JOIN pg_publication_rel r ON r.prrelid = c.oid AND r.prpubid = {2}
       WHERE t.slot = $1 AND t.left_lsn IS NULL OFFSET 0) tables WHERE cause IS NOT NULL ORDER BY table_name)",
                            with_partitions_sql("c.oid"), by_plugin, publication ? publication->oid : 0, !publication),
                {record.slot});
  if (gaps.empty()) return std::nullopt;
  return fmt::format("table {} {}{}", gaps.text("table_name"), gaps.text("cause"),
                     gaps.size() > 1 ? fmt::format(" (and {} more tables have changed)", gaps.size() - 1) : "");
}

std::optional<LostColumn> find_lost_column(PgConnection& sql, const Capture& capture) {
  const auto withheld = withheld_columns(sql, capture.record.publication, oids_of(capture.tables));
  if (withheld.empty()) return std::nullopt;
  std::map<Oid, const CapturedTable*> tables;
  for (const auto& table : capture.tables) {
    if (table.is_there) tables[table.table.oid] = &table;
  }
  for (const auto& column : withheld) {
    if (const auto* table = tables.at(column.table); std::ranges::count(table->mapped.used, column.name) > 0)
      return LostColumn{column, table};
  }
  return std::nullopt;
}

std::optional<std::string> lost_column(PgConnection& sql, const Capture& expected) {
  const auto lost = find_lost_column(sql, expected);
  if (!lost) return std::nullopt;
  const auto column = fmt::format("column {} of table {}", cite(lost->name), lost->owner->table.name.str());
  const auto publication = cite(expected.record.publication);
  if (lost->is_virtual) return column + " was replaced by a virtual one";
  if (lost->is_generated)
    return fmt::format("{} is generated, and publication {} does not send it", column, publication);
  return fmt::format("{} left publication {}", column, publication);
}

}  // namespace outbox
