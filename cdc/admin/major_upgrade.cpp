#include "cdc/admin/major_upgrade.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggestion.h"
#include "cdc/slot/history.h"
#include "cdc/slot/roster.h"
#include "cdc/slot/standing.h"
#include "cdc/source/slot_copy.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

std::int64_t count_rows(PgConnection& sql, const CaptureIdentity& capture) {
  const auto count = [&](const TableName& table) {
    return sql.query("SELECT count(*) FROM " + table.sql()).number("count");
  };
  if (!capture.has_several_tables()) return capture.table_oid == 0 ? 0 : count(TableName::parse(capture.table_name));
  std::int64_t rows = 0;
  for (const auto& table : read_roster(sql, capture.slot)) rows += table.is_there ? count(table.table.name) : 0;
  return rows;
}

/// The capture, and how far it is settled, after the tests that `run` makes at its start.
std::pair<Capture, Position> require_sound_slot(PgConnection& sql, const CaptureConfig& config) {
  const auto slot = require_slot(sql, config.slot);
  require_free(slot);
  auto capture = require_capture(sql, config, plugin_of(slot));
  require_no_missed_rows(sql, capture, slot.name, slot.name);
  const auto comparison = require_unmoved(sql, slot, false);
  if (comparison.standing == Standing::resend)
    throw Error{Fault::temporary, comparison.concern->cause(), "let a relay send those events again first"};
  const auto settled = comparison.resume_point(slot.confirmed, capture.identity);
  return {std::move(capture), settled};
}

/// Gives the position up to which the slot holds nothing to deliver. Our own last write lies before it.
Lsn set_record_aside(PgConnection& sql, const CaptureConfig& config, const SlotRecord& record, const Slot& slot) {
  const auto [capture, settled] =
      record.rows_when_prepared ? std::pair{describe_capture(sql, config, plugin_of(slot)), Position{slot.confirmed}}
                                : require_sound_slot(sql, config);
  // The rows are counted first, so each that is in the count is also within the search.
  note_preparation(sql, slot.name, count_rows(sql, capture.identity));
  try {
    const auto end = sql.query("SELECT pg_current_wal_flush_lsn() AS lsn").lsn("lsn");
    if (!has_undelivered_events(sql, capture, slot.name, settled, end)) return end;
    const auto flags = flags_for_slot(sql, slot.name);
    throw Error{Fault::temporary, fmt::format("slot {} holds undelivered events", slot.name),
                fmt::format("stop the application's writes, run {}{}, and repeat this command",
                            record.rows_when_prepared ? suggest("init" + flags) + " and " : "",
                            suggest("run" + flags + " --drain"))};
  } catch (const Error&) {
    if (!sql.broken()) note_preparation(sql, slot.name, record.rows_when_prepared);
    throw;
  }
}

}  // namespace

void prepare_major_upgrade(PgConnection& sql, const CaptureConfig& config, bool drop_slots,
                           const std::function<void(const std::string&)>& report) {
  if (!drop_slots && sql.server_version() < 170000) {
    throw Error{Fault::config, "pg_upgrade carries slots over only from PostgreSQL 17 or later", "add --drop-slots"};
  }
  const auto record = find_record(sql, config.slot);
  if (!record)
    throw Error{Fault::config, fmt::format("slot {} has no record", config.slot),
                "check --slot, or first run " + suggest("init")};
  require_same_names(sql, config, record->capture);

  if (const auto slot = find_slot(sql, config.slot)) {
    require_free(*slot);
    // Counting the rows afresh would hide them.
    if (const auto gap = record->rows_when_prepared ? rows_since_preparation(sql, config, *record) : std::nullopt)
      throw Error{Fault::gap, *gap, "run " + suggest("init") + ", and follow its advice"};
    const auto end = set_record_aside(sql, config, *record, *slot);
    sql.query("SELECT pg_replication_slot_advance($1, $2)", {slot->name, end.str()});
    if (const auto history = find_history(sql, slot->name)) {
      drop_slot(sql, history->name);
      report("dropped slot " + history->name);
    }
    if (drop_slots) drop_slot(sql, slot->name);
    report(drop_slots ? "dropped slot " + slot->name : fmt::format("moved slot {} to LSN {}", slot->name, end.str()));
  } else if (!record->rows_when_prepared) {
    std::ignore = require_slot(sql, config.slot);  // names the gap
  }
  report(fmt::format("ready for the upgrade; after it, and before the application writes, run {}",
                     suggest("init" + flags_for_slot(sql, config.slot))));
}

std::optional<std::string> rows_since_preparation(PgConnection& sql, const CaptureConfig& config,
                                                  const SlotRecord& record) {
  const auto table = record.capture.has_several_tables() ? "the outbox" : "table " + record.capture.table_name;
  auto unseen = count_rows(sql, record.capture) - *record.rows_when_prepared;
  if (unseen < 0) {
    log::warning(
        "{} has fewer rows than at prepare-upgrade, which could hide new ones; if the application has "
        "written while there was no slot, send those rows with backfill",
        table);
  }
  const auto slot = find_slot(sql, config.slot);
  if (unseen > 0 && slot) {
    const auto capture = describe_capture(sql, config, plugin_of(*slot));
    // The rows that it lacks may be another slot's.
    if (std::ranges::any_of(capture.tables, [](const CapturedTable& each) { return !each.row_filter.empty(); }))
      return std::nullopt;
    unseen -= count_undelivered_rows(sql, capture, *slot);
  }
  if (unseen <= 0) return std::nullopt;
  return fmt::format("{} gained {} rows while its slot was {} for a major upgrade", table, unseen,
                     slot ? "moved or replaced, after it was prepared" : "dropped");
}

}  // namespace outbox
