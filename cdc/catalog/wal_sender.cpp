#include "cdc/catalog/wal_sender.h"

#include <fmt/core.h>

#include "base/text.h"

namespace outbox {
namespace {

/// How far the slowest listed standby is. A slot that is absent, invalid or logical counts as nowhere.
std::string slowest_standby_sql() {
  return fmt::format(R"(
    SELECT name, slot_name IS NOT NULL AS exists, active, coalesce(restart_lsn, '0/0') AS position
      FROM unnest({}) name LEFT JOIN pg_replication_slots ON slot_name = name AND slot_type = 'physical'
     ORDER BY position LIMIT 1)",
                     kListedStandbys);
}

}  // namespace

std::optional<Error> standby_without(PgConnection& sql, Lsn position) {
  const auto slowest = sql.query(slowest_standby_sql());
  if (slowest.empty() || slowest.lsn("position") >= position) return std::nullopt;
  const auto listed =
      fmt::format("PostgreSQL holds events back for slot {} in synchronized_standby_slots", cite(slowest.text("name")));
  if (!slowest.flag("exists")) {
    return Error{Fault::temporary, listed + ", which does not exist as a physical slot",
                 "take it out of that setting, which a promoted replica inherits, or create it for its replica"};
  }
  return Error{Fault::temporary,
               listed + (slowest.flag("active") ? ", whose replica is behind" : ", whose replica is away"),
               "bring that replica back, or take it out of that setting"};
}

SenderState observe_sender(PgConnection& sql, const Slot& slot) {
  // A role sees the wait events of its own sessions without any grant.
  const auto row = sql.query(R"(
    SELECT pg_current_wal_flush_lsn() AS flushed, wait_event, coalesce(wait_event_type IN ('IO', 'LWLock'), true) AS is_working,
           CASE wait_event_type WHEN 'Lock' THEN (pg_blocking_pids($1))[1] END AS blocker
      FROM (SELECT) one LEFT JOIN pg_stat_get_activity($1) ON true)",
                             {std::to_string(slot.holder_pid)});
  using enum SenderState::Activity;
  SenderState sender{row.lsn("flushed"), waiting, row.text("wait_event")};
  if (row.flag("is_working")) sender.activity = working;
  if (lowercase(sender.wait_event) == "walsenderwaitforwal") sender.activity = awaiting_wal;

  if (const auto blocker = row.text("blocker"); !blocker.empty()) {
    // A prepared transaction has no process, and is listed as 0.
    sender.stall_cause = Error{
        Fault::temporary,
        "PostgreSQL's WAL sender waits for a lock of " + (blocker == "0" ? "a prepared transaction" : "pid " + blocker),
        "end that transaction; pg_stat_activity or pg_prepared_xacts shows it"};
  } else if (slot.failover) {
    sender.stall_cause = standby_without(sql, sender.flushed);
  }
  return sender;
}

std::optional<Error> find_server_stall(PgConnection& sql, const Slot& slot) {
  const auto sender = observe_sender(sql, slot);
  if (!sender.stall_cause) return std::nullopt;
  // A standby is always a little behind. One that moves holds nothing up.
  const auto standby = slot.failover ? sql.query(slowest_standby_sql()) : Result{nullptr};
  const auto gives_way = fmt::format(
      "cardinality(pg_blocking_pids({})) = 0 AND NOT EXISTS (SELECT FROM ({}) slowest WHERE {} AND position <= '{}' "
      "AND position < '{}')",
      slot.holder_pid, slowest_standby_sql(), slot.failover, (standby.empty() ? Lsn{} : standby.lsn("position")).str(),
      sender.flushed.str());
  return sql.comes_true(gives_way, 2s) ? std::nullopt : sender.stall_cause;
}

}  // namespace outbox
