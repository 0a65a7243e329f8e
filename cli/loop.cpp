#include "cli/loop.h"

#include "base/signals.h"
#include "telemetry/log.h"

namespace outbox {

Pipeline::Status drive(Pipeline& pipeline, const std::function<void(Instant, Wait&)>& after_turn) {
  for (bool told = false;;) {
    const auto now = Clock::now();
    if (stop_requested() && !std::exchange(told, true)) {
      log::info("stopping on {}; a second signal exits at once", stop_signal());
      pipeline.stop(now);
    }
    Wait wait;
    if (const auto status = pipeline.turn(now, wait); status != Pipeline::Status::running) return status;
    if (after_turn) after_turn(now, wait);
    // While a backlog drains, this saves a system call on each turn.
    if (wait.deadline() > now) wait.sleep();
  }
}

Lsn drive_to_close(Pipeline& pipeline) {
  while (true) {
    Wait wait;
    if (const auto position = pipeline.close(Clock::now(), wait)) return *position;
    wait.sleep();
  }
}

}  // namespace outbox
