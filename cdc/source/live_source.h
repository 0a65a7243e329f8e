#pragma once

#include <memory>

#include "base/source.h"
#include "cdc/store/postgres_store.h"
#include "telemetry/metrics.h"

namespace outbox {

struct LiveConfig {
  CaptureConfig capture;
  StoreNeeds store;
  Bytes history;
  bool drain =
      false;  ///< The source is exhausted after the transactions that were committed before it first connected.
  /// If set, it is called at each check, on another thread.
  std::function<void(const SlotFigures&)> observer;
};

/// Streams the configured slot, and waits as a standby while another process holds it.
[[nodiscard]] std::unique_ptr<Source> make_live_source(PostgresAddress address, Duration check_interval,
                                                       LiveConfig config);

}  // namespace outbox
