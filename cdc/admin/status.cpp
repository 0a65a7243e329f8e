#include "cdc/admin/status.h"

#include "cdc/catalog/wal_sender.h"
#include "cdc/slot/history.h"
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
    if (const auto known = first_known_time(sql, config, oldest, reach.lsn)) reach.time = known->time;
  } catch (const Error& error) {
    if (sql.broken()) throw;
    if (reach.lsn != Lsn{}) log::warning("cannot tell what time history reaches back to: {}", error.what());
  }
  return reach;
}

std::optional<StallReport> find_stall(PgConnection& sql, const Slot& slot) {
  if (auto recorded = find_recorded_stall(sql, slot.name)) return recorded;
  if (const auto cause = find_server_stall(sql, slot)) return StallReport{{cause->what()}};
  return std::nullopt;
}

}  // namespace outbox
