#include "cdc/catalog/transactions.h"

#include <fmt/core.h>

#include "cdc/catalog/tables.h"
#include "cdc/pg/names.h"
#include "telemetry/log.h"

namespace outbox {

void await_writers(PgConnection& sql, std::string_view table_oids) {
  const auto writers = sql.query(R"(
    SELECT coalesce(array_agg(virtualtransaction), '{}') AS transactions, min(pid) AS pid FROM pg_locks
     WHERE relation IN ()" + with_partitions_sql(table_oids) +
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

// A lock on the whole table comes before those of writers, and among those the oldest. A prepared transaction has no
// pid.
std::string advise_on_lock(PgConnection& sql, std::string_view table_oid) {
  const auto holder = sql.query(fmt::format(R"(
    SELECT pid FROM pg_locks LEFT JOIN pg_stat_activity USING (pid)
     WHERE granted AND mode <> 'AccessShareLock' AND relation IN ({})
       AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
     ORDER BY mode IN ('RowShareLock', 'RowExclusiveLock', 'ShareUpdateExclusiveLock'), age(backend_xid) DESC NULLS LAST LIMIT 1)",
                                            with_partitions_sql(table_oid)));
  if (holder.empty()) return "let it end";
  return holder.value(0) ? "let it end; `SELECT * FROM pg_stat_activity` shows it as pid " + holder.text("pid")
                         : "end it; `SELECT * FROM pg_prepared_xacts` shows it";
}

EndedTransactions find_ended_transactions(PgConnection& sql) {
  const auto rows = sql.query(
      "SELECT pg_snapshot_xmax(s)::xid AS first_unborn, open::xid "
      "FROM pg_current_snapshot() s LEFT JOIN pg_snapshot_xip(s) open ON true");
  EndedTransactions ended{static_cast<std::uint32_t>(rows.number("first_unborn"))};
  for (int row = 0; row < rows.size(); ++row) ended.open.insert(static_cast<std::uint32_t>(rows.number("open", row)));
  return ended;
}

std::string full_xid_sql(std::string_view xid) {
  return fmt::format("({0} + (({1} - {0} + 2147483648) & 4294967295) - 2147483648)::text::xid8",
                     "(SELECT pg_snapshot_xmax(pg_current_snapshot())::text::bigint)", xid);
}

// The others may still be "in progress", if the commit is not visible yet. The slot keeps the log from being cut off.
std::set<std::uint32_t> find_rolled_back(PgConnection& sql, const std::set<std::uint32_t>& xids) {
  const auto rows = sql.query(
      fmt::format("SELECT xid FROM unnest($1::bigint[]) xid WHERE pg_xact_status({}) = 'aborted'", full_xid_sql("xid")),
      {array_literal(std::vector<std::int64_t>{xids.begin(), xids.end()})});
  std::set<std::uint32_t> rolled_back;
  for (int row = 0; row < rows.size(); ++row) rolled_back.insert(static_cast<std::uint32_t>(rows.number("xid", row)));
  return rolled_back;
}

void await_visibility(PgConnection& sql, std::uint32_t xid) {
  if (sql.comes_true(fmt::format("NOT EXISTS (SELECT FROM pg_locks WHERE transactionid = '{}')", xid), sql.timeout()))
    return;
  throw Error{Fault::temporary,
              "a transaction in the slot is not visible yet, as its commit waits for a synchronous replica"};
}

}  // namespace outbox
