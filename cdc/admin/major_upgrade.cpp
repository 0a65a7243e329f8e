#include "cdc/admin/major_upgrade.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggestion.h"
#include "cdc/slot/history.h"
#include "cdc/source/slot_copy.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

std::int64_t count_rows(PgConnection& sql, const std::string& slot) {
  std::int64_t rows = 0;
  for (const auto& table : read_roster(sql, slot))
    rows += table.is_there ? sql.query("SELECT count(*) FROM " + table.table.name.sql()).number("count") : 0;
  return rows;
}

/// Gives the position up to which the slot holds nothing to deliver. Our own last write lies before it.
Lsn set_record_aside(PgConnection& sql, const CaptureConfig& config, const SlotRecord& record, const Slot& slot) {
  const auto [inspected, capture, settled] =
      record.rows_before_upgrade ? Inspection{slot, describe_capture(sql, config, plugin_of(slot)), {slot.confirmed}}
                                 : inspect_slot(sql, config);
  // The rows are counted first, so each that is in the count is also within the search.
  note_upgrade(sql, slot.name, count_rows(sql, slot.name));
  try {
    const auto end = flushed_lsn(sql);
    if (!find_undelivered_event(sql, capture, slot.name, settled, end)) return end;
    const auto flags = flags_for_slot(sql, slot.name);
    throw Error{Fault::temporary, fmt::format("slot {} holds undelivered events", slot.name),
                fmt::format("stop the application's writes, run {}{}, and repeat this command",
                            record.rows_before_upgrade ? suggest("init" + flags) + " and " : "",
                            suggest("run" + flags + " --drain"))};
  } catch (const Error&) {
    if (!sql.broken()) note_upgrade(sql, slot.name, record.rows_before_upgrade);
    throw;
  }
}

}  // namespace

void prepare_major_upgrade(PgConnection& sql, const CaptureConfig& config, bool drop_slots,
                           const std::function<void(const std::string&)>& report) {
  const auto record = require_record(sql, config.slot);
  if (!drop_slots && sql.server_version() < 170000) {
    throw Error{Fault::config, "pg_upgrade carries slots over only from PostgreSQL 17 or later", "add --drop-slots"};
  }
  require_same_names(sql, config, record);

  if (const auto slot = find_slot(sql, config.slot)) {
    require_free(*slot);
    // Counting the rows afresh would hide them.
    if (const auto gap = record.rows_before_upgrade ? rows_since_preparation(sql, config, record) : std::nullopt)
      throw Error{Fault::gap, *gap, "run " + suggest("init") + ", and follow its advice"};
    const auto end = set_record_aside(sql, config, record, *slot);
    sql.query("SELECT pg_replication_slot_advance($1, $2)", {slot->name, end.str()});
    if (const auto history = find_history(sql, slot->name)) {
      drop_slot(sql, history->name);
      report("dropped slot " + history->name);
    }
    if (drop_slots) drop_slot(sql, slot->name);
    report(drop_slots ? "dropped slot " + slot->name : fmt::format("moved slot {} to LSN {}", slot->name, end.str()));
  } else if (!record.rows_before_upgrade) {
    std::ignore = require_slot(sql, config.slot);  // names the gap
  }
  report(fmt::format("ready for the upgrade; after it, and before the application writes, run {}",
                     suggest("init" + flags_for_slot(sql, config.slot))));
}

std::optional<std::string> rows_since_preparation(PgConnection& sql, const CaptureConfig& config,
                                                  const SlotRecord& record) {
  auto unseen = count_rows(sql, record.slot) - *record.rows_before_upgrade;
  if (unseen < 0) {
    log::warning(
        "the outbox has fewer rows than at prepare-upgrade, which could hide new ones; if the application has "
        "written while there was no slot, send those rows with backfill");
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
  return fmt::format("the outbox gained {} rows while its slot was {} for a major upgrade", unseen,
                     slot ? "moved or replaced, after it was prepared" : "dropped");
}

}  // namespace outbox
