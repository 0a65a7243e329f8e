#include "base/wait.h"

#include <sys/eventfd.h>

#include <cerrno>
#include <span>

namespace outbox {
namespace {

/// An eventfd keeps a wake-up that comes before the sleep, and writing to it is safe in a signal handler.
/// It is made on first use, because before main() it could take the place of a closed stdout.
int wakeup() {
  static const int descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  return descriptor;
}

/// ppoll, because poll counts in milliseconds and the reader rests for half of one.
int poll_until(std::span<pollfd> sockets, Instant deadline) {
  const auto left = std::max(deadline - Clock::now(), Clock::duration::zero());
  const timespec timeout{.tv_sec = left / 1s, .tv_nsec = left % 1s / 1ns};
  return ppoll(sockets.data(), sockets.size(), &timeout, nullptr);
}

}  // namespace

void Wait::sleep() {
  readable(wakeup());
  if (poll_until(sockets_, deadline_) > 0 && sockets_.back().revents != 0) {
    eventfd_t count = 0;
    eventfd_read(wakeup(), &count);
  }
}

void Wait::wake() noexcept { eventfd_write(wakeup(), 1); }

bool await_socket(int socket, short events, Instant deadline) {
  pollfd watched{.fd = socket, .events = events};
  while (true) {
    const int ready = poll_until({&watched, 1}, deadline);
    // Any other failure counts as ready, so that the caller meets the real error on the socket.
    if (ready >= 0 || errno != EINTR) return ready != 0;
  }
}

}  // namespace outbox
