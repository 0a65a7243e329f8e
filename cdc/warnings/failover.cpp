#include "cdc/warnings/failover.h"

#include <fmt/core.h>

#include "base/suggestion.h"
#include "cdc/catalog/server_advice.h"
#include "cdc/catalog/wal_sender.h"
#include "cdc/slot/history.h"

namespace outbox {
namespace {

constexpr std::string_view kHowToSynchronise =
    "on the replica, set sync_replication_slots and hot_standby_feedback; see docs/availability.md";

/// A standby keeps its copy of a slot temporary until the original has passed the point at which the copy was made.
/// History trails on purpose, so for it that takes as long as writing --history of WAL.
Error temporary_copy(const std::string& standby, const std::string& name, const Slot& live) {
  return {Fault::config,
          fmt::format("{} has only a temporary copy of slot {}, which a failover would lose", standby, name),
          name == live.name ? "keep a relay running, and check again in a few minutes"
                            : "wait until --history of WAL has been written, or give up the present history: drop that "
                              "slot, and run " +
                                  suggest("init")};
}

std::vector<std::string> with_history(PgConnection& sql, const Slot& live) {
  const auto history = find_history(sql, live.name);
  return history ? std::vector{live.name, history->name} : std::vector{live.name};
}

/// A standby tells the primary of the oldest catalog rows that its logical slots need. If a slot here needs older ones,
/// the standby's copy cannot serve in its place.
void require_lasting_copies(PgConnection& sql, const Slot& live) {
  for (const auto& name : with_history(sql, live)) {
    const auto lacking = sql.query(fmt::format(R"(
      SELECT standby.slot_name, standby.catalog_xmin IS NULL AS has_none
        FROM pg_replication_slots standby, pg_replication_slots ours
       WHERE standby.slot_name = ANY ({}) AND ours.slot_name = $1
         AND (age(standby.catalog_xmin) < age(ours.catalog_xmin) OR standby.catalog_xmin IS NULL))",
                                               kListedStandbys),
                                   {name});
    if (lacking.empty()) continue;
    const auto standby = "the replica on slot " + lacking.text("slot_name");
    if (!lacking.flag("has_none")) throw temporary_copy(standby, name, live);
    throw Error{Fault::config, standby + " shows no copy of the slots, so a failover would lose them",
                std::string{kHowToSynchronise}};
  }
}

void require_copies_on(const PostgresAddress& address, const std::vector<std::string>& names, const Slot& live) {
  PgConnection other{address};
  const auto host = fmt::format("{}:{}", address.host.empty() ? address.host_address : address.host, address.port);
  if (!other.holds("pg_is_in_recovery()")) return;  // another name for the primary
  for (const auto& name : names) {
    const auto copy = other.query(
        "SELECT temporary, (to_jsonb(s) ->> 'synced')::boolean AS synced FROM pg_replication_slots s WHERE slot_name = "
        "$1",
        {name});
    if (copy.empty() && live.failover)
      throw Error{Fault::config, fmt::format("{} has no copy of slot {}", host, name), std::string{kHowToSynchronise}};
    if (copy.empty()) continue;
    if (copy.flag("temporary")) throw temporary_copy(host, name, live);
    if (copy.flag("synced")) continue;
    throw Error{Fault::config,
                fmt::format("{} has a slot {} of its own, as an old primary does, which retains WAL and stops slot "
                            "synchronisation",
                            host, name),
                fmt::format("on that replica: SELECT pg_drop_replication_slot('{}'); see docs/recovery.md", name)};
  }
}

}  // namespace

std::string check_failover(PgConnection& sql, const Slot* slot) {
  // A role without pg_read_all_stats still sees the pid of each WAL sender.
  const auto replicas = sql.query(R"(
    SELECT FROM pg_stat_replication r
     WHERE NOT EXISTS (SELECT FROM pg_stat_activity a WHERE a.pid = r.pid AND a.datid IS NOT NULL)
    UNION ALL SELECT FROM pg_replication_slots WHERE slot_type = 'physical')");
  if (replicas.empty()) return "the server has no replica";
  if (sql.server_version() < 170000) {
    throw Error{
        Fault::config,
        "the server has a replica; a failover could undo commits that were published, and loses the slot "
        "unless a cluster manager copies it",
        "upgrade to PostgreSQL 17 and run " + suggest("init --failover") + "; until then see docs/availability.md"};
  }
  if (slot == nullptr || !slot->failover)
    throw Error{Fault::config, "the server has a replica, and a failover would lose the slot",
                suggested_command("init --failover")};
  if (const auto history = find_history(sql, slot->name); history && !history->failover)
    throw Error{Fault::config, "a failover would lose slot " + history->name, suggested_command("init --failover")};
  if (server_setting(sql, "synchronized_standby_slots").empty()) {
    throw Error{Fault::config,
                "events can be published before a replica has their commit, which a failover would then undo",
                how_to_set(sql, "synchronized_standby_slots", "'the replica''s slot'")};
  }
  require_lasting_copies(sql, *slot);
  return "the slots are failover slots, and never run ahead of the replica";
}

std::string check_other_hosts(PgConnection& sql, const Slot& slot) {
  const auto others = sql.other_servers();
  if (others.empty()) return "none was asked, since --postgres names one host";
  const auto names = with_history(sql, slot);
  for (const auto& address : others) require_copies_on(address, names, slot);
  return slot.failover ? "each has a lasting copy of the slots" : "none has a stale slot";
}

}  // namespace outbox
