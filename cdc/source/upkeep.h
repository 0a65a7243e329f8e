#pragma once

#include <functional>
#include <optional>

#include "cdc/slot/slots.h"
#include "cdc/slot/stall_record.h"
#include "cdc/store/cleanup.h"
#include "telemetry/log.h"
#include "telemetry/metrics.h"

namespace outbox {

/// What the active relay does at each check, beside delivering. A part that fails is a warning and is tried again.
class Upkeep {
 public:
  Upkeep(CaptureConfig capture, CleanupConfig cleanup, Bytes history, std::function<void(const SlotFigures&)> observer)
      : capture_(std::move(capture)), cleanup_(cleanup), history_size_(history), observer_(std::move(observer)) {}

  /// Throws Error only if the connection broke.
  void perform(PgConnection& sql, const Slot& slot, const Stall& stall);

 private:
  void expire_rows(PgConnection& sql);

  CaptureConfig capture_;
  CleanupConfig cleanup_;
  Bytes history_size_;
  std::function<void(const SlotFigures&)> observer_;
  int rounds_ = 0;
  Lsn logged_;
  Instant expire_at_;
  std::optional<std::string> recorded_stall_;  ///< Its cause. Unset until this stream has replaced the last one's.
  log::Trouble stalls_;
  log::Trouble figures_;
  log::Trouble history_;
  log::Trouble markers_;
  log::Trouble table_;
  log::Trouble expiry_;
};

}  // namespace outbox
