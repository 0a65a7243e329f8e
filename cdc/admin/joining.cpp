#include "cdc/admin/joining.h"

#include <fmt/core.h>

#include <algorithm>
#include <thread>

#include "base/text.h"
#include "cdc/slot/audit.h"
#include "cdc/slot/position_record.h"
#include "cdc/slot/requirements.h"
#include "cdc/slot/roster.h"
#include "cdc/slot/tables.h"
#include "telemetry/log.h"

namespace outbox {

std::string RosterKeeper::entry_of(const CapturedTable& table) const {
  return fmt::format("slot = {} AND number = {}", quote_text(config_.slot), table.streamed.number);
}

// The application's writers queue behind a waiting lock, so each attempt is short, and they get as long in between.
Result RosterKeeper::with_patience(const TableName& table, const std::string& statement) {
  for (const auto deadline = Clock::now() + sql_.timeout();; std::this_thread::sleep_for(1500ms)) {
    try {
      return sql_.query(statement);
    } catch (const Error& error) {
      if (error.sqlstate() == "42501") {
        throw Error{
            error.fault(), fmt::format("table {}: {}", table.str(), error.cause()),
            "run init as the owner of the table and of the publication, or give a DBA the script from --print-sql"};
      }
      if (error.sqlstate() != "55P03") throw;  // lock_not_available
      if (Clock::now() < deadline) continue;
      throw Error{Fault::temporary,
                  fmt::format("an open transaction has written to table {}, or has locked it", table.str()),
                  "let it end, and run init again"};
    }
  }
}

// wal2json would take the rows of another table with its name for its own. So that one is locked, and if it may have
// taken rows already, the name ends where it passed to it.
std::string RosterKeeper::end_of_name_sql(const CapturedTable& table) {
  const auto namesake = find_table(sql_, table.streamed.names.back());
  const Oid own = table.is_there ? table.table.oid : 0;
  const Oid other = namesake && namesake->oid != own ? namesake->oid : 0;
  const bool is_contested = other != 0 && plugin_of(require_slot(sql_, config_.slot)) == Plugin::wal2json &&
                            sql_.holds(fmt::format("pg_relation_size({}::oid) > 0", other));
  const auto passed_on = is_contested ? find_naming(sql_, config_.slot, other) : std::nullopt;
  const Oid locked = other != 0 ? other : own;
  return fmt::format("least(outbox_relay.change_tables(slot, nullif({}, 0)::oid), {}::pg_lsn)", locked,
                     passed_on ? quote_text(passed_on->str()) : "NULL");
}

void RosterKeeper::remove(const CapturedTable& table) {
  with_patience(table.table.name, fmt::format("UPDATE outbox_relay.tables SET left_lsn = {} WHERE {}",
                                              end_of_name_sql(table), entry_of(table)));
  report_(fmt::format("table {} {}", table.outbox.label,
                      table.is_there ? "has left the slot, so its new rows are not sent" : "is gone"));
}

// The table itself is locked too, so that none of its rows commits between the new name's LSN and the change.
void RosterKeeper::rename(const CapturedTable& table) {
  with_patience(
      table.table.name,
      fmt::format("SELECT outbox_relay.change_tables({}, {}::oid); UPDATE outbox_relay.tables SET former_names = "
                  "former_names || table_name, table_name = {}, renamed_at = renamed_at || {} WHERE {}",
                  quote_text(config_.slot), table.table.oid, quote_text(table.table.name.str()), end_of_name_sql(table),
                  entry_of(table)));
  report_(fmt::format("table {} is now {}, and keeps its ids", table.outbox.label, table.table.name.str()));
}

// A new name that the settings do not select is not recorded, or they would no longer select the table at all.
void RosterKeeper::follow_catalog() {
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

void RosterKeeper::require_some_to_stay() {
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

void RosterKeeper::record_afresh(const std::string& publication) {
  const auto tables = read_roster(sql_, config_.slot);
  const Selection selection{sql_, config_.tables};
  const auto stays = [&](const CapturedTable& table) {
    return table.is_there && selection.first_match(table.table.name);
  };
  for (const auto& table : tables) {
    const auto& streamed = table.streamed;
    // In a restored dump, these are not what the row says.
    auto values =
        fmt::format("table_oid = {}, joined_lsn = '{}', left_lsn = {}, home = outbox_relay.home()", streamed.oid,
                    streamed.joined.str(), streamed.left ? quote_text(streamed.left->str()) : "NULL");
    values +=
        ", renamed_at = CASE home WHEN outbox_relay.home() THEN renamed_at ELSE array_fill('0/0'::pg_lsn, "
        "ARRAY[cardinality(former_names)]) END";
    if (stays(table))
      values +=
          fmt::format(", membership_oid = outbox_relay.publish_table({}, {})", quote_text(publication), streamed.oid);
    with_patience(table.table.name, fmt::format("UPDATE outbox_relay.tables SET {} WHERE {}", values, entry_of(table)));
    if (table.is_there && !stays(table)) remove(table);
  }
  follow_catalog();
  // Rows that were left out may count now, so a transaction that was delivered in part has to come again whole.
  sql_.query(fmt::format(R"(
    UPDATE outbox_relay.tables t SET stamp = actual FROM outbox_relay.table_stamps({0}, {1}) s WHERE slot = {0} AND t.number = s.number;
    UPDATE outbox_relay.positions p SET counted_in = '', written_by = pg_current_xact_id()::xid WHERE slot = {0} AND {2};
    SELECT outbox_relay.change_tables({0}, NULL))",
                         quote_text(config_.slot), quote_text(publication), kWrittenHere));
}

// A relay of release 0.1.0 may have taken the slot just as its record changed. It reads the record again when its
// stream ends, and then refuses the slot. Any later release simply goes on.
void RosterKeeper::restart_one_table_relay() {
  const auto slot = require_slot(sql_, config_.slot);
  if (slot.holder_pid == 0) return;
  try {
    sql_.query(fmt::format("SELECT pg_terminate_backend({}, 5000)", slot.holder_pid));
  } catch (const Error& error) {
    if (error.sqlstate() != "42501") throw;
    throw held_by_one_table_relay(slot);
  }
}

void RosterKeeper::add_tables() {
  constexpr std::size_t kMostNamed = 20;
  const Selection selection{sql_, config_.tables};
  std::size_t added = 0;
  const auto tables = require_tables(sql_, config_.choosing(TableChoice::preview));
  if (tables.size() > 1 && tables[0].streamed.number == 0 && !tables[1].has_joined) restart_one_table_relay();
  for (const auto& table : tables) {
    const auto& name = table.table.name;
    const auto match = table.is_there ? selection.closest_match(name) : std::nullopt;
    if (!match) continue;
    const auto& pattern = config_.tables[*match];
    const auto result = with_patience(
        name, fmt::format("SELECT outbox_relay.add_table({}, {}, {}, {}, {}) AS had_rows", quote_text(config_.slot),
                          table.table.oid, quote_text(pattern.str()), pattern.is_wild(), table.outbox.has_uuids));
    if (result.value(0) && ++added <= kMostNamed)
      report_(fmt::format("added table {} to slot {}", name.str(), config_.slot));
    if (result.flag("had_rows")) log::warning("{}", advise_backfill(name));
  }
  if (added > kMostNamed) report_(fmt::format("added {} more tables", added - kMostNamed));
  report_(fmt::format("slot {} serves {}", config_.slot, count_tables(tables)));
}

Error held_by_one_table_relay(const Slot& slot) {
  return {Fault::temporary,
          fmt::format("slot {} goes from one table to several only while no relay holds it, and {} does", slot.name,
                      slot.holder),
          "stop the relay and its standbys, and repeat this command"};
}

CaptureConfig as_before_joining(PgConnection& sql, CaptureConfig config, const CaptureIdentity& recorded,
                                bool may_leave) {
  const auto wanted = std::exchange(config.tables, {});
  if (recorded.table_oid == 0) return config;
  const auto table = TableName::parse(recorded.table_name);
  if (!may_leave && !Selection{sql, wanted}.first_match(table)) {
    throw Error{Fault::config,
                fmt::format("slot {} serves table {}, which these settings leave out", config.slot, table.str()),
                "add it with --table, or take it out of the slot with --accept-gap"};
  }
  config.tables.push_back({table});
  return config;
}

TablePattern in_public(TablePattern pattern) {
  if (pattern.text.schema.empty()) pattern.text.schema = "public";
  return pattern;
}

// A name comes after the wildcards, so that it is what a table is recorded as matched by.
std::string joining_script(const CaptureConfig& config) {
  const auto names_sql = [&](std::optional<std::size_t> section) {
    return quote_text(array_literal(config.id_names(section))) + "::text[]";
  };
  std::string id_names = "CASE";
  for (std::size_t index = 0; index < config.sections.size(); ++index)
    id_names += fmt::format(" WHEN {} THEN {}", in_public(config.sections[index]).matches_sql("nspname", "relname"),
                            names_sql(index));
  id_names += " WHEN true THEN " + names_sql(std::nullopt) + " END";

  std::vector<TablePattern> patterns;
  std::ranges::copy_if(config.tables, std::back_inserter(patterns), &TablePattern::is_wild);
  std::ranges::remove_copy_if(config.tables, std::back_inserter(patterns), &TablePattern::is_wild);
  std::string script = "  DECLARE member record; BEGIN\n";
  for (const auto& pattern : patterns) {
    script += fmt::format(R"(    FOR member IN SELECT oid, EXISTS (
        SELECT FROM pg_attribute JOIN pg_type y ON y.oid = atttypid
         WHERE attrelid = m.oid AND 'uuid'::regtype IN (y.oid, typbasetype) AND lower(replace(attname, '_', '')) = ANY ({0})) AS has_uuids
        FROM ({1}{2}) m ORDER BY oid LOOP
      IF outbox_relay.add_table({3}, member.oid, {4}, {5}, member.has_uuids) THEN
        RAISE WARNING 'table % took rows before it joined the slot, and those are not in the stream', member.oid::regclass
          USING HINT = 'Send them with outbox-relay backfill --table NAME --all.';
      END IF;
      COMMIT;
    END LOOP;
)",
                          id_names, select_matchable_sql(), in_public(pattern).matches_sql("nspname", "relname"),
                          quote_text(config.slot), quote_text(pattern.str()), pattern.is_wild());
    if (!pattern.is_wild())
      script +=
          fmt::format("    IF NOT FOUND THEN RAISE 'there is no table %', {}; END IF;\n", quote_text(pattern.str()));
  }
  return script + "  END;";
}

}  // namespace outbox
