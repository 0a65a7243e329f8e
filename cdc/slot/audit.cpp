#include "cdc/slot/audit.h"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "base/text.h"
#include "cdc/slot/position_record.h"
#include "cdc/slot/requirements.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

/// Polls an SQL condition. False if it is still false after `patience`.
bool comes_true(PgConnection& sql, const std::string& condition, Duration patience) {
  const auto deadline = Clock::now() + patience;
  for (Duration pause = 1ms; !sql.holds(condition); pause = std::min<Duration>(pause * 2, 200ms)) {
    if (Clock::now() > deadline) return false;
    std::this_thread::sleep_for(pause);
  }
  return true;
}

std::string with_partitions_sql(Oid table) {
  return fmt::format("SELECT {0}::oid UNION SELECT relid FROM pg_partition_tree({0}::oid)", table);
}

/// Decodes one stretch of WAL with any plugin, on the server, so that no row has to travel.
class WalReading {
 public:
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

  /// Runs `query` over the table `changes`, whose column `data` is the plugin's output: bytes for pgoutput, else text.
  Result select(const std::string& plugin, const std::vector<std::string>& options, const std::string& query) {
    const auto copy = fmt::format("outbox_relay_copy_{}", sql_.backend_pid());
    sql_.query("SELECT pg_copy_logical_replication_slot($1, $2, true, $3)", {slot_, copy, plugin});
    auto result = sql_.query(
        fmt::format(
            "WITH changes AS (SELECT data FROM pg_logical_slot_peek{}_changes($1, $2, NULL, VARIADIC $3::text[]) "
            "WHERE lsn >= $4) {}",
            plugin == "pgoutput" ? "_binary" : "", query),
        {copy, to_.str(), array_literal(options), accepted_until_.str()});
    drop_slot(sql_, copy);
    return result;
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
  const auto stray = wal.select("wal2json",
                                {"format-version", "2", "actions", "insert", "include-transaction", "false",
                                 "include-types", "false", "add-msg-prefixes", std::string{kMarkerPrefix}},
                                fmt::format(R"(
        , names AS (SELECT DISTINCT (left(data, strpos(data, ',"columns":') - 1) || '}}')::json::jsonb AS name
                      FROM changes WHERE starts_with(data, '{{"action":"I"') AND {})
        SELECT format('%I.%I', name ->> 'schema', name ->> 'table') AS name FROM names
         WHERE NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = name ->> 'schema' AND tablename = name ->> 'table'))",
                                            has_columns));
  if (stray.empty()) return std::nullopt;
  return fmt::format("table {} had another name for a time ({}), and took rows under it", capture.table.name.str(),
                     stray.text("name"));
}

/// pgoutput leaves no sign of what it does not publish. So test_decoding, which comes with PostgreSQL and filters
/// nothing, counts the table's inserts too.
std::optional<std::string> find_unpublished_rows(WalReading& wal, const Capture& capture) {
  const auto& publication = capture.identity.publication;
  const auto table = capture.table.name.str();
  const auto changed = fmt::format("publication {} was changed", cite(publication));
  // A row that lacks such a column looks like one from before the column was added.
  const auto is_generated = [&](const std::string& column) { return capture.columns.generated.contains(column); };
  if (std::ranges::any_of(capture.mapped.used, is_generated))
    return changed + ", and may have left out a generated column";

  try {
    // If a relay moves the slot between the two readings, the second has less to count. In this order that is no alarm.
    const auto published =
        wal.select("pgoutput", {"proto_version", "1", "publication_names", quote_name(publication)},
                   fmt::format("SELECT count(*) FROM changes WHERE substr(data, 1, 5) = 'I'::bytea || oidsend({}::oid)",
                               capture.table.oid))
            .number("count");
    const auto has_columns = has_outbox_columns(
        capture, [](const std::string& column) { return "format(' %I[', " + quote_text(column) + ")"; });
    const auto written = wal.select("test_decoding", {"skip-empty-xacts", "true"},
                                    fmt::format(R"(
        , names AS (SELECT c.oid, format('table %I.%I', nspname, relname) AS name
                      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind = 'r')
        SELECT count(*) FROM changes LEFT JOIN names ON name = left(data, strpos(data, ': INSERT:') - 1)
         WHERE strpos(data, ': INSERT:') = strpos(data, ': ') AND starts_with(data, 'table ')
           AND (oid IN ({}) OR oid IS NULL AND {}))",
                                                with_partitions_sql(capture.table.oid), has_columns))
                             .number("count");
    if (published >= written) return std::nullopt;
    return fmt::format("{} for a time, and left out {} of the inserts into table {}", changed, written - published,
                       table);
  } catch (const Error& error) {
    if (error.sqlstate() == "42704") return fmt::format("publication {} did not exist for a time", cite(publication));
    if (error.sqlstate() != "58P01" && error.sqlstate() != "42501") throw;
    return changed + ", and the server does not load test_decoding, which could show whether that left out rows";
  }
}

}  // namespace

std::string capture_stamp_sql(std::string_view table_oid, std::string_view publication) {
  // With wal2json: the table's name and its schema's. With pgoutput: the publication's options and the table's place in
  // it. If the table is not listed by name, that place depends on the publication's other entries, on the table's
  // schema, and on whose partition it is.
  return fmt::format(R"(coalesce((
        SELECT concat_ws(' ', c.relpersistence, CASE {1} WHEN '' THEN
                 (SELECT t.xmin || ' ' || n.xmin FROM pg_type t, pg_namespace n WHERE t.oid = c.reltype AND n.oid = c.relnamespace)
               ELSE (SELECT pub.xmin || ' ' || coalesce(
                       (SELECT oid::text FROM pg_publication_rel WHERE prpubid = pub.oid AND prrelid = c.oid),
                       (SELECT md5(concat(string_agg(xmin::text, ' ' ORDER BY xmin::text))) FROM pg_depend
                         WHERE NOT pub.puballtables
                           AND (refclassid = 'pg_publication'::regclass AND refobjid = pub.oid
                                OR classid = 'pg_class'::regclass AND objid = c.oid AND objsubid = 0)))
                       FROM pg_publication pub WHERE pubname = {1}) END)
          FROM pg_class c WHERE c.oid = {0}), 'no table'))",
                     table_oid, publication);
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

void await_writers(PgConnection& sql, Oid table) {
  const auto writers = sql.query(R"(
    SELECT coalesce(array_agg(virtualtransaction), '{}') AS transactions, min(pid) AS pid FROM pg_locks
     WHERE relation IN ()" + with_partitions_sql(table) +
                                 R"() AND mode = 'RowExclusiveLock'
       AND database = (SELECT oid FROM pg_database WHERE datname = current_database()))");
  const auto have_ended = fmt::format("NOT EXISTS (SELECT FROM pg_locks WHERE virtualtransaction = ANY ({}))",
                                      quote_text(writers.text("transactions")));
  if (!comes_true(sql, have_ended, sql.timeout())) {
    throw Error{Fault::temporary, "a transaction that has written to the table was open while the catalog changed",
                "let it finish; `SELECT * FROM pg_stat_activity` shows it as pid " + writers.text("pid")};
  }
  // An asynchronous commit is flushed within a second. Other WAL may not be, so this does not insist.
  const auto inserted = sql.query("SELECT pg_current_wal_insert_lsn() AS lsn").text("lsn");
  std::ignore = comes_true(sql, "pg_current_wal_flush_lsn() >= " + quote_text(inserted), 1s);
}

void await_visibility(PgConnection& sql, std::uint32_t xid) {
  if (comes_true(sql, fmt::format("NOT EXISTS (SELECT FROM pg_locks WHERE transactionid = '{}')", xid), sql.timeout()))
    return;
  throw Error{Fault::temporary,
              "a transaction that changed the table's columns is not visible yet, as its commit waits for a "
              "synchronous standby"};
}

}  // namespace outbox
