#pragma once

#include <functional>
#include <optional>

#include "cdc/cleanup.h"
#include "cdc/slots.h"
#include "telemetry/log.h"

namespace outbox {

/// What the active relay does at each check, beside delivering. A chore that fails is a warning and is tried again.
class Chores {
 public:
  explicit Chores(DatabaseConfig config) : config_(std::move(config)) {}

  /// Throws Error only if the connection broke.
  void perform(PgConnection& sql, const Slot& slot);

 private:
  void expire_rows(PgConnection& sql);

  DatabaseConfig config_;
  int rounds_ = 0;
  Lsn logged_;
  Instant expire_at_;
  log::Trouble history_;
  log::Trouble markers_;
  log::Trouble expiry_;
};

}  // namespace outbox
