#include "cli/loop.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

#include "telemetry/log.h"

namespace outbox {
namespace {

std::atomic<bool> stopping;

/// A second signal exits at once. That is as safe as a crash: it can repeat events, but lose none.
void on_signal(int) {
  if (stopping.exchange(true)) _exit(1);
  Wait::wake();
}

}  // namespace

void catch_stop_signals() {
  struct sigaction action{};
  action.sa_handler = on_signal;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGTERM, SIGINT}) sigaction(signal, &action, nullptr);
}

bool stop_requested() { return stopping; }

Pipeline::Status drive(Pipeline& pipeline, const std::function<void(Instant, Wait&)>& after_turn) {
  for (bool told = false;;) {
    const auto now = Clock::now();
    if (stopping && !std::exchange(told, true)) {
      log::info("stopping; a second signal exits at once");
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
