#pragma once

#include <memory>

#include "base/source.h"
#include "cdc/pg/config.h"
#include "telemetry/metrics.h"

namespace outbox {

/// Streams the configured slot, and waits as a standby while another process holds it. With `drain` it is exhausted
/// after the transactions that were committed before it first connected. `observer`, if set, is called at each check,
/// on another thread.
[[nodiscard]] std::unique_ptr<Source> make_live_source(const DatabaseConfig& config, bool drain,
                                                       std::function<void(const SlotFigures&)> observer);

}  // namespace outbox
