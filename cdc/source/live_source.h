#pragma once

#include <atomic>
#include <memory>

#include "base/source.h"
#include "cdc/store/postgres_store.h"
#include "telemetry/metrics.h"

namespace outbox {

struct LiveConfig {
  CaptureConfig capture;
  StoreNeeds store;
  Bytes history;
  /// The source is exhausted after the transactions that were committed before it first connected.
  bool drain = false;
  bool finds_origin = false;  ///< See Source::origin().
  /// It outlives the source, so that a later one does not take a slot whose record was dropped for a new one.
  std::shared_ptr<std::atomic<bool>> has_seen_record = std::make_shared<std::atomic<bool>>();
  /// If set, it is called at each check, on another thread.
  std::function<void(const SlotFigures&)> observer;
  /// The same, but called whenever the slot and the table have been looked at, by a standby too.
  std::function<void(const Subject&)> on_identified;
};

/// Streams the configured slot, and waits as a standby while another process holds it.
[[nodiscard]] std::unique_ptr<Source> make_live_source(PostgresAddress address, Duration check_interval,
                                                       LiveConfig config);

}  // namespace outbox
