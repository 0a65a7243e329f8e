#include "cdc/admin/status.h"

#include "cdc/slot/history.h"
#include "cdc/slot/obstacles.h"
#include "cdc/slot/stall_record.h"
#include "cdc/source/slot_copy.h"
#include "telemetry/log.h"

namespace outbox {

Reach find_reach(PgConnection& sql, const CaptureConfig& config) {
  Reach reach;
  if (const auto history = find_history(sql, config.slot)) reach.history_retains = history->retained();
  try {
    const auto oldest = oldest_slot(sql, config.slot);
    const auto record = find_record(sql, config.slot);
    reach.lsn = std::max(oldest.confirmed, record ? record->complete_from : Lsn{});
    // Any commit has a time, so the table is left out: it may be one that these settings do not name.
    auto without_table = config;
    without_table.table.reset();
    if (record && !record->capture.publication.empty()) without_table.publication = record->capture.publication;
    reach.time =
        first_commit_time(sql, describe_capture(sql, without_table, plugin_of(oldest)), oldest.name, reach.lsn);
  } catch (const Error& error) {
    if (sql.broken()) throw;
    if (reach.lsn != Lsn{}) log::warning("cannot tell what time history reaches back to: {}", error.what());
  }
  return reach;
}

std::optional<Holdup> find_holdup(PgConnection& sql, const Slot& slot) {
  if (const auto stall = find_stall(sql, slot.name)) return Holdup{stall->cause, stall->since, stall->held_id};
  if (const auto obstacle = lasting_obstacle(sql, slot)) return Holdup{obstacle->what()};
  return std::nullopt;
}

}  // namespace outbox
