#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "telemetry/listener.h"
#include "telemetry/metrics.h"

namespace outbox {

/// Serves /metrics, /healthz and /readyz from a thread of its own, until it is destroyed.
class Monitor {
 public:
  /// The main loop must call update() at least this often. It counts as stuck after several such intervals.
  static constexpr Duration kPulse = 10s;

  /// Throws Error if it cannot listen.
  Monitor(const ListenAddress& address, Snapshot first);

  /// For the main loop.
  void update(Instant now, const std::function<void(Snapshot&)>& change);

  /// These two are callable on any thread, even after the Monitor is gone.
  [[nodiscard]] std::function<void(const SlotFigures&)> slot_observer() const;
  [[nodiscard]] std::function<void(const Subject&)> subject_observer() const;

 private:
  struct Board;
  std::shared_ptr<Board> board_;
  Listener listener_;
};

/// Asks the relay that listens at `address` on this host for /healthz. Throws Error unless it is well.
void require_healthy(const ListenAddress& address);

}  // namespace outbox
