#include "base/signals.h"

#include <unistd.h>

#include <atomic>
#include <csignal>

#include "base/wait.h"

namespace outbox {
namespace {

std::atomic<int> first_signal;

/// Exiting at once is as safe as a crash: it can repeat events, but lose none. A SIGHUP never does that, because a
/// closing terminal sends two, and systemd can send one after SIGTERM.
void on_signal(int signal) {
  int none = 0;
  if (!first_signal.compare_exchange_strong(none, signal) && signal != SIGHUP) _exit(1);
  Wait::wake();
}

void handle_stop_signals(void (*handler)(int)) {
  struct sigaction hangup{};
  sigaction(SIGHUP, nullptr, &hangup);
  struct sigaction action{};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART;
  for (const int signal : {SIGTERM, SIGINT}) sigaction(signal, &action, nullptr);
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // nohup has to keep its meaning
}

}  // namespace

void catch_stop_signals() {
  Wait::wake();  // its first call is not safe in a handler
  handle_stop_signals(on_signal);
}

void release_stop_signals() { handle_stop_signals(SIG_DFL); }

bool stop_requested() { return first_signal != 0; }

std::string_view stop_signal() {
  if (first_signal == SIGHUP) return "SIGHUP";
  return first_signal == SIGINT ? "SIGINT" : "SIGTERM";
}

}  // namespace outbox
