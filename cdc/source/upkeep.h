#pragma once

#include <functional>
#include <optional>

#include "cdc/slot/slots.h"
#include "cdc/store/cleanup.h"
#include "telemetry/log.h"
#include "telemetry/metrics.h"

namespace outbox {

/// What the active relay does at each check, beside delivering. A chore that fails is a warning and is tried again.
class Chores {
 public:
  Chores(DatabaseConfig config, std::function<void(const SlotFigures&)> observer)
      : config_(std::move(config)), observer_(std::move(observer)) {}

  /// Throws Error only if the connection broke.
  void perform(PgConnection& sql, const Slot& slot);

 private:
  void expire_rows(PgConnection& sql);

  DatabaseConfig config_;
  std::function<void(const SlotFigures&)> observer_;
  int rounds_ = 0;
  Lsn logged_;
  Instant expire_at_;
  log::Trouble figures_;
  log::Trouble history_;
  log::Trouble markers_;
  log::Trouble expiry_;
};

}  // namespace outbox
