#include "cdc/admin/fleet.h"

#include <algorithm>

#include "cdc/admin/status.h"
#include "cdc/record/schema.h"
#include "cdc/slot/history.h"
#include "cdc/slot/position_check.h"
#include "cdc/slot/requirements.h"

namespace outbox {
namespace {

SlotSummary summarise_from_outside(PgConnection& sql, const std::string& database, const std::string& name) {
  const auto history = find_slot(sql, history_slot_name(name));
  return {database, name, find_slot(sql, name), history ? history->retained() : Bytes{}};
}

SlotSummary summarise(PgConnection& sql, const std::string& database, const std::string& name) {
  auto summary = summarise_from_outside(sql, database, name);
  summary.set_aside = read_census(sql, name);
  try {
    const auto slot = require_slot(sql, name);
    summary.stall = find_stall(sql, slot);
    std::ignore = require_unmoved(sql, slot, true);
    if (const auto gap = require_record(sql, name).noticed_gap; !gap.empty()) throw Error{Fault::gap, gap};
  } catch (const Error& error) {
    if (sql.broken()) throw;
    summary.problem = error.cause();
    summary.has_gap = error.fault() == Fault::gap;
  }
  return summary;
}

std::vector<SlotSummary> summarise_database(PostgresAddress server, const std::string& database) {
  server.database = database;
  PgConnection sql{server};
  std::vector<SlotSummary> summaries;
  if (!has_schema(sql)) return summaries;
  const auto slots = sql.query("SELECT slot FROM outbox_relay.slots ORDER BY slot");
  summaries.reserve(static_cast<std::size_t>(slots.size()));
  for (int row = 0; row < slots.size(); ++row) summaries.push_back(summarise(sql, database, slots.text("slot", row)));
  // A copy of a database has the records of its original.
  std::erase_if(summaries, [](const SlotSummary& each) { return each.slot && !each.slot->in_this_database; });
  return summaries;
}

}  // namespace

std::vector<SlotSummary> summarise_slots(PgConnection& sql) {
  std::vector<SlotSummary> all;
  const auto databases =
      sql.query("SELECT datname FROM pg_database WHERE datallowconn AND NOT datistemplate ORDER BY 1");
  for (int row = 0; row < databases.size(); ++row) {
    const auto database = databases.text("datname", row);
    try {
      std::ranges::move(summarise_database(sql.server(), database), std::back_inserter(all));
    } catch (const Error& error) {
      const auto slots = sql.query(R"(
        SELECT slot_name FROM pg_replication_slots s WHERE database = $1 AND NOT temporary AND plugin IN ('wal2json', 'pgoutput')
           AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name || '_history' = s.slot_name) ORDER BY 1)",
                                   {database});
      for (int index = 0; index < slots.size(); ++index)
        all.emplace_back(summarise_from_outside(sql, database, slots.text("slot_name", index))).problem = error.cause();
    }
  }
  return all;
}

}  // namespace outbox
