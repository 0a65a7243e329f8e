#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <stdexcept>
#include <string>
#include <thread>

namespace outbox::test {

using std::chrono_literals::operator""ms;  // NOLINT(misc-unused-using-decls): for the files that include this one
using std::chrono_literals::operator""s;
using Clock = std::chrono::steady_clock;
using Duration = std::chrono::milliseconds;

// Long enough for a loaded machine: only a failing test waits this long.
inline constexpr Duration kPatience = 60s;

// Polls `condition` until it holds. Throws an error that names `what` once `timeout` has passed.
inline void wait_until(const std::string& what, const std::function<bool()>& condition, Duration timeout = kPatience) {
  const auto deadline = Clock::now() + timeout;
  // Most conditions cost a server a query, so a long wait asks less often.
  for (Duration pause = 5ms; !condition(); pause = std::min<Duration>(pause * 5 / 4, 80ms)) {
    if (Clock::now() > deadline) throw std::runtime_error("timed out waiting until " + what);
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace outbox::test
