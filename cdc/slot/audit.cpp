#include "cdc/slot/audit.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "cdc/slot/position_record.h"
#include "cdc/slot/requirements.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

/// A query for the catalog rows that decide what the stream carries, each with a text that changes when it does.
/// With wal2json: the table's name and its schema's. With pgoutput: the publication's options and the table's place in
/// it. If the table is not listed by name, that place depends on the publication's other entries, on whose partition
/// the table is, and on the schemas of all its ancestors.
std::string deciding_rows_sql(std::string_view table_oid, std::string_view publication) {
  return fmt::format(R"(
          WITH RECURSIVE c AS (SELECT oid, reltype, relnamespace, relpersistence FROM pg_class WHERE oid = {0}),
               pub AS (SELECT p.oid, puballtables, xmin, xmax FROM c, pg_publication p WHERE pubname = {1}),
               listed AS (SELECT r.oid, r.xmax FROM c, pub, pg_publication_rel r WHERE prpubid = pub.oid AND prrelid = c.oid),
               line (member) AS (SELECT oid FROM c UNION SELECT inhparent FROM pg_inherits, line WHERE inhrelid = member)
          SELECT relpersistence::text AS version, '0'::xid AS xmax FROM c
          UNION ALL SELECT 't' || xmin, xmax FROM c, pg_type t WHERE {1} = '' AND t.oid = reltype
          UNION ALL SELECT 'n' || xmin, xmax FROM c, pg_namespace n WHERE {1} = '' AND n.oid = relnamespace
          UNION ALL SELECT 'p' || xmin, xmax FROM pub
          UNION ALL SELECT 'l' || oid, xmax FROM listed
          UNION ALL SELECT 'd' || xmin, xmax FROM pg_depend
                     WHERE EXISTS (SELECT FROM pub WHERE NOT puballtables) AND NOT EXISTS (SELECT FROM listed)
                       AND (refclassid = 'pg_publication'::regclass AND refobjid = (SELECT oid FROM pub)
                            OR classid = 'pg_class'::regclass AND objid = ANY (ARRAY(TABLE line)) AND objsubid = 0))",
                     table_oid, publication);
}

/// Decodes one stretch of WAL with any plugins, on the server, so that no row has to travel.
class WalReading {
 public:
  /// Makes the table `name` of a query: the columns `lsn` and `data` of the plugin's output, where `condition` holds.
  /// `data` is bytes for pgoutput, and otherwise text.
  struct Pass {
    std::string name;
    std::string plugin;
    std::vector<std::string> options;
    std::string columns = "lsn, data";
    std::string condition = "true";
  };

  WalReading(const PgConnection& sql, std::string slot, Lsn from)
      : sql_(unhurried(sql.server())), slot_(std::move(slot)) {
    const auto stretch = sql_.query(
        "SELECT greatest(confirmed_flush_lsn, $2) AS first, pg_current_wal_flush_lsn() AS last "
        "FROM pg_replication_slots WHERE slot_name = $1",
        {slot_, from.str()});
    if (stretch.empty()) throw Error{Fault::temporary, fmt::format("slot {} has just been dropped", slot_)};
    from_ = stretch.lsn("first");
    to_ = stretch.lsn("last");
    accepted_until_ = from;
  }

  /// Each pass reads a copy of the slot. It takes the copy's name from the last one's drop, so the server has to do
  /// them in order, and one free slot is enough. `query` may begin with further common table expressions.
  Result select(const std::vector<Pass>& passes, const std::string& query) {
    std::string tables = "WITH free_0 AS (SELECT 'outbox_relay_copy_' || pg_backend_pid() AS copy)";
    for (std::size_t index = 0; const auto& pass : passes) {
      if (index > 0) {
        tables += fmt::format(
            ", free_{} AS MATERIALIZED (SELECT copy, pg_drop_replication_slot(copy) FROM free_0, (SELECT count(*) FROM "
            "{}) done)",
            index, passes[index - 1].name);
      }
      tables += fmt::format(R"(, {} AS MATERIALIZED (
          SELECT {} FROM free_{}, pg_copy_logical_replication_slot($1, copy, true, '{}') made (name, start),
                         pg_logical_slot_peek{}_changes(made.name, $2, NULL, VARIADIC {}::text[])
           WHERE lsn >= $3 AND {}))",
                            pass.name, pass.columns, index, pass.plugin, pass.plugin == "pgoutput" ? "_binary" : "",
                            quote_text(array_literal(pass.options)), pass.condition);
      ++index;
    }
    auto result = sql_.query(tables + " " + query, {slot_, to_.str(), accepted_until_.str()});
    // The session's end would drop it too, but only a moment later.
    sql_.query(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE active_pid = pg_backend_pid()");
    return result;
  }

  /// The same for passes with pgoutput. Nothing if that met a change from a time when its publication did not exist.
  std::optional<Result> select_published(const std::vector<Pass>& passes, const std::string& query) {
    try {
      auto result = select(passes, query);
      return sql_.skipped_publication() ? std::nullopt : std::optional{std::move(result)};
    } catch (const Error& error) {
      if (error.sqlstate() != "42704") throw;
      return std::nullopt;
    }
  }

  [[nodiscard]] Lsn from() const { return from_; }

 private:
  /// It takes as long as the backlog is. With --timeout, a long one could never be got through.
  static PostgresAddress unhurried(PostgresAddress address) {
    address.timeout = 24h;
    return address;
  }

  PgConnection sql_;
  std::string slot_;
  Lsn accepted_until_;  ///< Rows before it belong to a gap that was accepted.
  Lsn from_;
  Lsn to_;
};

/// The plugins name a table as it was called at the time. So a row counts as the outbox's if no table has that name now
/// and it has these columns. `spelled` gives the SQL for how the plugin starts a column.
std::string has_outbox_columns(const Capture& capture, std::string (*spelled)(const std::string&)) {
  const auto has = [&](const std::string& column) { return fmt::format("strpos(data, {}) > 0", spelled(column)); };
  return has(capture.mapped.payload) + (capture.mapped.id.empty() ? "" : " AND " + has(capture.mapped.id));
}

/// wal2json selects by name, so any row that the table took under another name is left out.
std::optional<std::string> find_rows_under_another_name(WalReading& wal, const Capture& capture) {
  const auto has_columns = has_outbox_columns(
      capture, [](const std::string& column) { return quote_text(R"({"name":)" + json_string(column) + ","); });
  const auto stray =
      wal.select({{"named",
                   "wal2json",
                   {"format-version", "2", "actions", "insert", "include-transaction", "false", "include-types",
                    "false", "add-msg-prefixes", std::string{kMarkerPrefix}},
                   R"(DISTINCT (left(data, strpos(data, ',"columns":') - 1) || '}')::json::jsonb AS name)",
                   R"(starts_with(data, '{"action":"I"') AND )" + has_columns}},
                 R"(SELECT format('%I.%I', name ->> 'schema', name ->> 'table') AS name FROM named
          WHERE NOT EXISTS (SELECT FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
                             WHERE nspname = name ->> 'schema' AND relname = name ->> 'table' AND relkind IN ('r', 'm')))");
  if (stray.empty()) return std::nullopt;
  return fmt::format("table {} seems to have had another name for a time ({}), and to have taken rows under it",
                     capture.table.name.str(), stray.text("name"));
}

WalReading::Pass published_inserts(const std::string& publication, Oid table) {
  return {"published",
          "pgoutput",
          {"proto_version", "1", "publication_names", quote_name(publication)},
          "lsn",
          fmt::format("substr(data, 1, 5) = 'I'::bytea || oidsend({}::oid)", table)};
}

/// pgoutput leaves no sign of what it does not publish. So test_decoding, which comes with PostgreSQL and filters
/// nothing, lists the table's inserts too, and each must have been published at the same LSN.
std::optional<std::string> find_unpublished_rows(WalReading& wal, const Capture& capture) {
  const auto& publication = capture.identity.publication;
  const auto table = capture.table.name.str();
  const auto changed = fmt::format("publication {} was changed", cite(publication));
  // A row that lacks such a column looks like one from before the column was added.
  const auto is_generated = [&](const std::string& column) { return capture.columns.generated.contains(column); };
  if (std::ranges::any_of(capture.mapped.used, is_generated))
    return changed + ", and may have left out a generated column";

  const auto has_columns = has_outbox_columns(
      capture, [](const std::string& column) { return "format(' %I[', " + quote_text(column) + ")"; });
  try {
    // If a relay moves the slot between the two passes, the second has less to list. In this order that is no alarm.
    const auto missed = wal.select_published(
        {published_inserts(publication, capture.table.oid),
         {"written",
          "test_decoding",
          {"skip-empty-xacts", "true"},
          "lsn, left(data, strpos(data, ': INSERT:') - 1) AS name, " + has_columns + " AS looks_alike",
          "strpos(data, ': INSERT:') = strpos(data, ': ') AND starts_with(data, 'table ')"}},
        fmt::format(R"(
        , names AS (SELECT c.oid, format('table %I.%I', nspname, relname) AS name
                      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'm'))
        SELECT count(*), min(name) FILTER (WHERE oid IS NULL) AS stray
          FROM (SELECT lsn FROM written EXCEPT SELECT lsn FROM published) unpublished
          JOIN written USING (lsn) LEFT JOIN names USING (name)
         WHERE oid IN ({}) OR oid IS NULL AND looks_alike)",
                    with_partitions_sql(std::to_string(capture.table.oid))));
    if (!missed) return fmt::format("publication {} did not exist for a time", cite(publication));
    if (missed->number("count") == 0) return std::nullopt;
    const auto stray = missed->text("stray");
    return fmt::format("{} for a time, and left out {} of the inserts into table {}{}", changed,
                       missed->number("count"), table,
                       stray.empty() ? "" : " or into " + stray + ", which may have been its name then");
  } catch (const Error& error) {
    if (error.sqlstate() != "58P01" && error.sqlstate() != "42501") throw;
    return changed + ", and the server does not load test_decoding, which could show whether that left out rows";
  }
}

}  // namespace

std::string capture_stamp_sql(std::string_view table_oid, std::string_view publication) {
  return fmt::format("(SELECT md5(concat(string_agg(version, ' ' ORDER BY version))) FROM ({}) deciding)",
                     deciding_rows_sql(table_oid, publication));
}

// A row that is visible although a transaction has replaced it shows that transaction in xmax. The function wants the
// id with its epoch.
std::string capture_is_changing_sql(const CaptureIdentity& capture) {
  return fmt::format(R"(EXISTS (SELECT FROM ({}) deciding, pg_snapshot_xmin(pg_current_snapshot()) oldest
         WHERE CASE WHEN age(xmax) <= age(oldest::xid)
                    THEN pg_xact_status((oldest::text::bigint + age(oldest::xid) - age(xmax))::text::xid8) <> 'aborted' END))",
                     deciding_rows_sql(std::to_string(capture.table_oid), quote_text(capture.publication)));
}

std::string capture_stamp_sql(const CaptureIdentity& capture) {
  return capture_stamp_sql(std::to_string(capture.table_oid), quote_text(capture.publication));
}

std::string read_capture_stamp(PgConnection& sql, const CaptureIdentity& capture) {
  return sql.query("SELECT " + capture_stamp_sql(capture) + " AS stamp").text("stamp");
}

std::optional<std::string> audit(const PgConnection& sql, const Capture& capture, const std::string& slot) {
  // A row filter leaves out rows on purpose, so a count shows nothing. A change of the filter itself is a break.
  if (capture.table.oid == 0 || capture.has_row_filter) return std::nullopt;
  log::info("the catalog has changed around table {}; looking for rows that slot {} leaves out",
            capture.table.name.str(), slot);
  WalReading wal{sql, slot, capture.complete_from};
  const auto cause = capture.plugin == Plugin::wal2json ? find_rows_under_another_name(wal, capture)
                                                        : find_unpublished_rows(wal, capture);
  if (!cause) return std::nullopt;
  return fmt::format("{} after LSN {}, the last position known to be good", *cause, wal.from().str());
}

std::optional<std::string> audit_if_changed(PgConnection& sql, const Capture& capture, const std::string& slot,
                                            const std::string& readable_slot) {
  if (!records_positions(sql)) return std::nullopt;
  const auto position = find_position(sql, slot);
  bool changed = false;
  if (position && position->capture_stamp) {
    changed = read_capture_stamp(sql, capture.identity) != *position->capture_stamp;
  } else if (const auto record = find_record(sql, slot)) {
    changed = record->capture.name_stamp != capture.identity.name_stamp;  // all that release 0.1.0 kept
  }
  return changed ? audit(sql, capture, readable_slot) : std::nullopt;
}

bool outlived_publication(const PgConnection& sql, const std::string& slot, const std::string& publication) {
  return !WalReading{sql, slot, {}}.select_published({published_inserts(publication, 0)},
                                                     "SELECT count(*) FROM published");
}

void await_writers(PgConnection& sql, Oid table) {
  const auto writers = sql.query(R"(
    SELECT coalesce(array_agg(virtualtransaction), '{}') AS transactions, min(pid) AS pid FROM pg_locks
     WHERE relation IN ()" + with_partitions_sql(std::to_string(table)) +
                                 R"() AND mode = 'RowExclusiveLock'
       AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))");
  const auto have_ended = fmt::format("NOT EXISTS (SELECT FROM pg_locks WHERE virtualtransaction = ANY ({}))",
                                      quote_text(writers.text("transactions")));
  const Error still_open{Fault::temporary,
                         "a transaction that has written to the table was open while the catalog changed",
                         "let it finish; `SELECT * FROM pg_stat_activity` shows it as pid " + writers.text("pid")};
  if (!sql.comes_true(have_ended, 1s)) {
    log::warning("the slot waits, because {}", still_open.what());
    if (!sql.comes_true(have_ended, sql.timeout())) throw Error{still_open};
  }
  // An asynchronous commit is flushed within a second. Other WAL may not be, so this does not insist.
  const auto inserted = sql.query("SELECT pg_current_wal_insert_lsn() AS lsn").text("lsn");
  std::ignore = sql.comes_true("pg_current_wal_flush_lsn() >= " + quote_text(inserted), 1s);
}

void await_visibility(PgConnection& sql, std::uint32_t xid) {
  if (sql.comes_true(fmt::format("NOT EXISTS (SELECT FROM pg_locks WHERE transactionid = '{}')", xid), sql.timeout()))
    return;
  throw Error{Fault::temporary,
              "a transaction that changed the table's columns is not visible yet, as its commit waits for a "
              "synchronous standby"};
}

}  // namespace outbox
