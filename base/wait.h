#pragma once

#include <poll.h>

#include <algorithm>
#include <vector>

#include "base/units.h"

namespace outbox {

/// What the main loop sleeps on. Each part adds its sockets and its next deadline.
class Wait {
 public:
  void readable(int socket) { sockets_.push_back({.fd = socket, .events = POLLIN}); }
  void writable(int socket) { sockets_.push_back({.fd = socket, .events = POLLOUT}); }
  void until(Instant deadline) { deadline_ = std::min(deadline_, deadline); }
  void not_at_all() { deadline_ = {}; }

  [[nodiscard]] Instant deadline() const { return deadline_; }
  [[nodiscard]] const std::vector<pollfd>& sockets() const { return sockets_; }

  /// Returns at the earliest deadline, when a socket is ready, or after wake(). For the main thread only.
  void sleep();

  /// Ends the current or the next sleep. Safe in a signal handler and on any thread.
  static void wake() noexcept;

 private:
  std::vector<pollfd> sockets_;
  Instant deadline_ = Instant::max();
};

/// Blocks until `socket` is ready for the poll `events`. False if the deadline came first.
[[nodiscard]] bool await_socket(int socket, short events, Instant deadline);

}  // namespace outbox
