#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "telemetry/metrics.h"

namespace outbox {

struct ListenAddress {
  std::string host;
  std::uint16_t port = 0;
};

/// Serves /metrics, /healthz and /readyz from threads of its own, until it is destroyed.
class Monitor {
 public:
  /// The main loop must call update() at least this often. It counts as stuck after several such intervals.
  static constexpr Duration kPulse = 10s;

  /// Throws Error if it cannot listen.
  explicit Monitor(const ListenAddress& address);
  ~Monitor();
  Monitor(const Monitor&) = delete;
  Monitor& operator=(const Monitor&) = delete;

  /// For the main loop.
  void update(Instant now, const std::function<void(Snapshot&)>& change);

  /// Callable on any thread, even after the Monitor is gone.
  [[nodiscard]] std::function<void(const SlotFigures&)> slot_observer() const;

 private:
  struct Board;
  struct Server;
  std::shared_ptr<Board> board_;
  std::unique_ptr<Server> server_;
};

/// Asks the relay that listens at `address` on this host for /healthz. Throws Error unless it is well.
void require_healthy(const ListenAddress& address);

}  // namespace outbox
