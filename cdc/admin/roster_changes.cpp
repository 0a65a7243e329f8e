#include "cdc/admin/roster_changes.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "cdc/slot/audit.h"
#include "cdc/slot/requirements.h"
#include "telemetry/log.h"

namespace outbox {

// wal2json would take the rows of another table with its name for its own. So that one is locked, and if it may have
// taken rows already, the name ends where it passed to it.
std::string RosterChanges::end_of_name_sql(const CapturedTable& table) {
  const auto namesake = find_table(sql_, table.streamed.names.back());
  const Oid own = table.is_there ? table.table.oid : 0;
  const Oid other = namesake && namesake->oid != own ? namesake->oid : 0;
  const bool is_contested = other != 0 && plugin_of(*find_slot(sql_, config_.slot)) == Plugin::wal2json &&
                            sql_.holds(fmt::format("pg_relation_size({}::oid) > 0", other));
  const auto passed_on = is_contested ? find_naming(sql_, config_.slot, other) : std::nullopt;
  const Oid locked = other != 0 ? other : own;
  return fmt::format("least(outbox_relay.change_roster({}, nullif({}, 0)::oid), {}::pg_lsn)", quote_text(config_.slot),
                     locked, passed_on ? quote_text(passed_on->str()) : "NULL");
}

void RosterChanges::remove(const CapturedTable& table) {
  const auto name = table.streamed.names.back().str();
  query_when_unlocked(sql_, name,
                      fmt::format("SELECT outbox_relay.leave_table({}, {}, {})", quote_text(config_.slot),
                                  table.streamed.number, end_of_name_sql(table)));
  report_(
      fmt::format("table {} {}", name, table.is_there ? "has left the slot, so its new rows are not sent" : "is gone"));
}

// The table itself is locked too, so that none of its rows commits between the new name's LSN and the change.
void RosterChanges::rename(const CapturedTable& table) {
  const auto name = table.table.name.str();
  query_when_unlocked(
      sql_, name,
      fmt::format(
          "SELECT outbox_relay.change_roster({0}, {1}::oid); SELECT outbox_relay.rename_table({0}, {2}, {3}, {4})",
          quote_text(config_.slot), table.table.oid, table.streamed.number, quote_text(name), end_of_name_sql(table)));
  report_(fmt::format("table {} is now {}, and keeps its ids", table.streamed.names.back().str(), name));
}

bool RosterChanges::follows_renamed(const TablePattern& name) {
  const Selection selection{sql_, {name}};
  return std::ranges::any_of(read_roster(sql_, config_.slot), [&](const CapturedTable& table) {
    return table.is_there && selection.first_match(table.streamed.names.back());
  });
}

// A new name that the settings do not select is not recorded, or they would no longer select the table at all.
void RosterChanges::follow_catalog() {
  const Selection selection{sql_, config_.tables};
  for (const auto& table : read_roster(sql_, config_.slot)) {
    if (table.streamed.left) continue;
    if (!table.is_there) {
      remove(table);
    } else if (table.table.name != table.streamed.names.back() && selection.first_match(table.table.name)) {
      rename(table);
    }
  }
}

void RosterChanges::foretell(bool renews) {
  const Selection selection{sql_, config_.tables};
  for (const auto& table : read_roster(sql_, config_.slot)) {
    const auto& old_name = table.streamed.names.back();
    const bool is_selected = table.is_there && selection.first_match(table.table.name);
    if (table.streamed.left) continue;
    if (!table.is_there || (renews && !is_selected)) {
      report_(fmt::format("would take table {} out of slot {}", old_name.str(), config_.slot));
    } else if (is_selected && table.table.name != old_name) {
      report_(fmt::format("would record that table {} is now {}", old_name.str(), table.table.name.str()));
    }
  }
}

void RosterChanges::require_some_to_stay() {
  const auto tables = read_roster(sql_, config_.slot);
  const Selection selection{sql_, config_.tables};
  const auto stays = [&](const CapturedTable& table) {
    return table.is_there && selection.first_match(table.table.name);
  };
  if (std::ranges::count_if(tables, &CapturedTable::is_there) <= 1 || std::ranges::any_of(tables, stays)) return;
  throw Error{Fault::config, fmt::format("--table selects none of the tables of slot {}", config_.slot),
              fmt::format("they were added with --table {}; to be rid of them all, use teardown",
                          join(patterns_of(sql_, config_.slot), " --table "))};
}

void RosterChanges::publish(const std::string& publication, const Table& table) {
  query_when_unlocked(sql_, table.name.str(),
                      fmt::format("SELECT outbox_relay.publish_table({}, {}, {}::oid)", quote_text(config_.slot),
                                  quote_text(publication), table.oid));
}

bool RosterChanges::prepare_renewal(const std::string& publication) {
  const Selection selection{sql_, config_.tables};
  const auto selected = selection.find_tables(sql_);
  const auto published = publication.empty() ? std::set<Oid>{} : published_tables(sql_, publication);
  const auto tables = read_roster(sql_, config_.slot);
  const auto stays = [&](const CapturedTable& table) { return table.is_there && selected.contains(table.table.oid); };
  if (!config_.names_several() && !require_record(sql_, config_.slot).names_tables &&
      (tables.size() != selected.size() || !std::ranges::all_of(tables, stays))) {
    for (const auto& [oid, name] : selected) {
      if (!published.contains(oid)) publish(publication, {name, oid});
    }
    return true;
  }
  for (const auto& table : tables) {
    if (stays(table) && !published.contains(table.table.oid)) publish(publication, table.table);
    if (table.is_there && !stays(table)) remove(table);
  }
  follow_catalog();
  return false;
}

void RosterChanges::report_new_tables(const CapturedTables& before) {
  constexpr std::size_t kMostNamed = 20;
  const auto tables = read_roster(sql_, config_.slot);
  std::size_t added = 0;
  for (const auto& table : tables) {
    if (table.streamed.number <= (before.empty() ? 0 : before.back().streamed.number)) continue;
    if (++added <= kMostNamed) report_(fmt::format("added table {} to slot {}", table.table.name.str(), config_.slot));
    if (table.outbox.restored_from && !table.outbox.has_uuids) {
      report_(fmt::format("table {} came from a dump, so its rows up to id {} keep the message ids that they had",
                          table.table.name.str(), cite(table.outbox.restored_up_to)));
    } else if (table.had_rows && !table.outbox.has_uuids &&
               table.outbox.id_prefix.ends_with(fmt::format("#{}:", table.streamed.number))) {
      report_(fmt::format(
          "table {} has an earlier one's name and shows no sign of a restore, so its rows get new message ids",
          table.table.name.str()));
    }
    if (table.had_rows) log::warning("{}", advise_backfill(table.table.name));
  }
  if (added > kMostNamed) report_(fmt::format("added {} more tables", added - kMostNamed));
  report_(fmt::format("slot {} serves {}", config_.slot, describe_tables(tables)));
}

}  // namespace outbox
