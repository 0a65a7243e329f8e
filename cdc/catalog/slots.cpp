#include "cdc/catalog/slots.h"

#include <fmt/core.h>

#include <thread>

#include <map>
#include "base/signals.h"
#include "base/text.h"
#include "cdc/decode/decoder.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

/// A new slot waits for the writing transactions of every database, prepared ones too.
Error oldest_transaction(PgConnection& sql) {
  const auto oldest = sql.query(R"(
    SELECT concat('transaction ', backend_xid, ' (', concat_ws(', ', 'pid ' || pid, 'user ' || usename, 'database ' || datname,
                  nullif(application_name, ''), 'open since ' || xact_start), ')') AS who,
           format('SELECT pg_terminate_backend(%s)', pid) AS remedy, age(backend_xid)
      FROM pg_stat_activity WHERE backend_xid IS NOT NULL
    UNION ALL
    SELECT format('prepared transaction %L (database %s)', gid, database), format('ROLLBACK PREPARED %L', gid), age(transaction)
      FROM pg_prepared_xacts
     ORDER BY age DESC LIMIT 1)");
  if (oldest.empty())
    return {Fault::temporary, "slot creation was waiting for a transaction that has now ended", "run init again"};
  return {Fault::temporary, "slot creation is waiting for " + oldest.text("who"),
          "let it finish, or " + oldest.text("remedy")};
}

}  // namespace

std::string Slot::describe_invalidation() const {
  // Before version 17 there is no other reason. The last two can befall a standby's copy, before its promotion.
  const auto reason = invalidation_reason.empty() ? "wal_removed" : invalidation_reason;
  const std::map<std::string, std::string_view> meanings{
      {"wal_removed", ": it retained more than max_slot_wal_keep_size"},
      {"idle_timeout", ": it was not read for idle_replication_slot_timeout"},
      {"rows_removed", ": the primary removed catalog rows that it needs, as it may without hot_standby_feedback"},
      {"wal_level_insufficient", ": the primary's wal_level was lowered"}};
  return fmt::format("PostgreSQL has invalidated slot {} ({}{})", name, reason,
                     meanings.contains(reason) ? meanings.at(reason) : "");
}

std::optional<Slot> find_slot(PgConnection& sql, const std::string& name) {
  // to_jsonb() reaches the columns that only later versions have.
  const auto row = sql.query(R"(
    SELECT s.plugin, s.database, s.database = current_database() AS here, s.active_pid, s.confirmed_flush_lsn,
           s.restart_lsn, s.wal_status, s.safe_wal_size, s.two_phase, (to_jsonb(s) ->> 'failover')::boolean AS failover,
           s.wal_status = 'lost' OR (s.restart_lsn IS NULL AND NOT s.active)
             OR to_jsonb(s) ->> 'invalidation_reason' IS NOT NULL AS lost,
           to_jsonb(s) ->> 'invalidation_reason' AS reason, pg_current_wal_lsn() AS position,
           (SELECT concat_ws(', ', 'pid ' || pid, nullif(application_name, ''), host(client_addr))
              FROM pg_stat_get_activity(s.active_pid) WHERE s.active) AS holder
      FROM pg_replication_slots s WHERE s.slot_name = $1)",
                             {name});
  if (row.empty()) return std::nullopt;
  Slot slot{.name = name,
            .plugin = row.text("plugin"),
            .database = row.text("database"),
            .in_this_database = row.flag("here"),
            .holder_pid = static_cast<int>(row.number("active_pid")),
            .holder = row.text("holder"),
            .confirmed = row.lsn("confirmed_flush_lsn"),
            .restart = row.lsn("restart_lsn"),
            .server_position = row.lsn("position"),
            .wal_status = row.text("wal_status"),
            .lost = row.flag("lost"),
            .invalidation_reason = row.text("reason"),
            .failover = row.flag("failover"),
            .two_phase = row.flag("two_phase")};
  // It is NULL without a cap, and negative once the slot is past it.
  if (!row.text("safe_wal_size").empty()) {
    slot.safe_wal = Bytes{static_cast<std::uint64_t>(std::max<std::int64_t>(0, row.number("safe_wal_size")))};
  }
  return slot;
}

// PostgreSQL has no way to wait for a change of a slot.
std::optional<Slot> await_slot(PgConnection& sql, const std::string& name,
                               const std::function<bool(const Slot&)>& reached, Instant deadline) {
  for (;; std::this_thread::sleep_for(2ms)) {
    auto slot = find_slot(sql, name);
    if (!slot || reached(*slot) || Clock::now() > deadline) return slot;
  }
}

Lsn flushed_lsn(PgConnection& sql) { return sql.query("SELECT pg_current_wal_flush_lsn() AS lsn").lsn("lsn"); }

Plugin plugin_of(const Slot& slot) {
  if (!slot.plugin.empty() && !slot.in_this_database) {
    throw Error{Fault::config, fmt::format("slot {} belongs to database {}", slot.name, cite(slot.database)),
                "connect to that database, or give another --slot (slot names are shared by all databases)"};
  }
  if (slot.two_phase) {
    throw Error{Fault::config,
                fmt::format("slot {} was made with two_phase, so it gives transactions before they commit", slot.name),
                "replace it with a copy, which keeps its position and lacks that option; see docs/recovery.md"};
  }
  for (const auto plugin : {Plugin::wal2json, Plugin::pgoutput}) {
    if (slot.plugin == name_of(plugin)) return plugin;
  }
  throw Error{
      Fault::config,
      fmt::format("slot {} {}", slot.name, slot.plugin.empty() ? "is physical" : "uses plugin " + cite(slot.plugin)),
      "give a wal2json or pgoutput slot with --slot; `init` makes one under a name that is free"};
}

void create_logical_slot(PgConnection& sql, const std::string& statement) {
  // The first attempt gives up after a second (55P03), only to tell the user what it waits for. The second waits until
  // --timeout (57014).
  for (const bool first : {true, false}) {
    try {
      sql.query_unless_stopped(fmt::format("SET LOCAL lock_timeout = {}; {}", first ? 1000 : 0, statement));
      return;
    } catch (const Error& error) {
      if (stop_requested())
        throw Error{Fault::temporary, fmt::format("stopped on {}, and made no slot", stop_signal()), "run init again"};
      if (error.sqlstate() == "57014") throw oldest_transaction(sql);
      if (error.sqlstate() != "55P03" || !first) throw;
      log::warning("{}", oldest_transaction(sql).what());
    }
  }
}

void drop_slot(PgConnection& sql, const std::string& name) { sql.query("SELECT pg_drop_replication_slot($1)", {name}); }

// Only a replication command can do this.
void enable_failover(const PgConnection& sql, const std::string& name) {
  PgConnection{sql.server(), PgConnection::Mode::replication}.query(
      fmt::format("ALTER_REPLICATION_SLOT {} (FAILOVER true)", quote_name(name)));
}

void require_free(const Slot& slot) {
  if (slot.holder_pid == 0) return;
  throw Error{Fault::busy, fmt::format("slot {} is in use ({})", slot.name, slot.holder),
              "that reader has to stop first"};
}

}  // namespace outbox
