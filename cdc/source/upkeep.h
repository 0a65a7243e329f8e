#pragma once

#include <functional>
#include <optional>

#include "cdc/slot/selection.h"
#include "cdc/slot/slots.h"
#include "cdc/slot/stall_record.h"
#include "cdc/store/slot_cleanup.h"
#include "telemetry/log.h"
#include "telemetry/metrics.h"

namespace outbox {

/// What the active relay does at each check, beside delivering. A part that fails is a warning and is tried again.
class Upkeep {
 public:
  Upkeep(CaptureConfig capture, std::shared_ptr<const Capture> streamed, CleanupConfig cleanup, Bytes history,
         std::function<void(const SlotFigures&)> observer)
      : capture_(std::move(capture)),
        streamed_(std::move(streamed)),
        cleanup_(cleanup),
        history_size_(history),
        observer_(std::move(observer)) {
    capture_.choice = TableChoice::some;  // a table that has just joined is for the next stream to judge
  }

  /// Throws Error only if the connection broke.
  void perform(PgConnection& sql, const Slot& slot, const Stall& stall);

 private:
  void look_for_new_tables(PgConnection& sql);
  void test_some_tables(PgConnection& sql, Plugin plugin);
  void expire_rows(PgConnection& sql);

  CaptureConfig capture_;
  std::shared_ptr<const Capture> streamed_;
  CleanupConfig cleanup_;
  Bytes history_size_;
  std::function<void(const SlotFigures&)> observer_;
  int rounds_ = 0;
  Lsn logged_;
  Instant expire_at_;
  std::optional<SlotCleanup> expiring_;
  std::optional<Selection> selection_;
  std::size_t unrelayed_tables_ = 0;
  std::size_t next_to_test_ = 0;
  std::optional<std::string> recorded_stall_;  ///< Its cause. Unset until this stream has replaced the last one's.
  log::Trouble stalls_;
  log::Trouble figures_;
  log::Trouble history_;
  log::Trouble markers_;
  log::Trouble table_;
  log::Trouble search_;
  log::Trouble unrelayed_;
  log::Trouble expiry_;
};

}  // namespace outbox
