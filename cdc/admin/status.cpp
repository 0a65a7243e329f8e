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
    const auto publication =
        record && !record->capture.publication.empty() ? record->capture.publication : config.publication;
    reach.time = first_commit_time(sql, empty_capture(sql, publication, plugin_of(oldest)), oldest.name, reach.lsn);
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
