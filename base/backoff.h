#pragma once

#include <algorithm>
#include <cstdint>
#include <random>

#include "base/units.h"

namespace outbox {

/// A seed that differs from one process to the next. Tests give their own.
[[nodiscard]] inline std::uint32_t fresh_seed() { return std::random_device{}(); }

/// Delays that double up to a cap. Each is drawn from the upper half of its range, so that relays which failed
/// together do not retry together.
class Backoff {
 public:
  Backoff(Duration first, Duration cap, std::uint32_t seed = fresh_seed())
      : first_(first), cap_(cap), ceiling_(first), random_(seed) {}

  [[nodiscard]] Duration next() {
    const Duration delay{std::uniform_int_distribution{ceiling_.count() / 2, ceiling_.count()}(random_)};
    ceiling_ = std::min(ceiling_ * 2, cap_);
    return delay;
  }

  void reset() { ceiling_ = first_; }

 private:
  Duration first_;
  Duration cap_;
  Duration ceiling_;
  std::minstd_rand random_;
};

}  // namespace outbox
