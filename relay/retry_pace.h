#pragma once

#include <algorithm>
#include <cstddef>
#include <limits>
#include <optional>

#include "base/units.h"

// How fast deferred events are retried. A retry that fails is not free: it also reaches every healthy queue that shares
// its routing key. Both classes therefore let successes pay for failures.
namespace outbox {

/// For one lane. Events go in rounds, which start at one message and double until a refusal. The rounds between two
/// pauses are a burst.
class RetryPace {
 public:
  static constexpr Duration kFirstPause = 100ms;
  static constexpr Duration kLongestPause = 30s;
  static constexpr std::size_t kLargestRound = 2048;

  [[nodiscard]] std::size_t round_size() const { return round_; }
  /// Whether the last attempt found room, so that the next one probably will.
  [[nodiscard]] bool is_promising() const { return promising_; }

  /// Takes the outcome of a round, and gives the pause before the next, if there is to be one.
  [[nodiscard]] std::optional<Duration> after_round(std::size_t confirmed, std::size_t refused);

 private:
  static constexpr auto kUnknown = std::numeric_limits<std::size_t>::max();

  Duration end_burst(Duration pause);

  std::size_t round_ = 1;
  std::size_t burst_ = 0;        ///< Confirmed since the last pause.
  std::size_t room_ = kUnknown;  ///< What the last burst got through before its refusal.
  double credit_ = 0;            ///< Failures that can still be afforded.
  Duration pause_ = kFirstPause;
  bool promising_ = false;
};

/// For all lanes together, of which there may be one for each aggregate. It caps the attempts that are likely to fail.
class RetryBudget {
 public:
  /// When the next such attempt may be made.
  [[nodiscard]] Instant opens() const { return earned_ >= 1 ? Instant{} : spent_until_ - kInterval * kBurst; }
  void spend(Instant now);

  /// For an attempt that was paid for. A success earns more than it cost, so that many routes catch up ever faster.
  void succeeded() { earned_ = std::min(earned_ + 1.5, kMostEarned); }
  /// It failed, but reached no queue.
  void was_harmless() { earned_ += 0.9; }

 private:
  static constexpr Duration kInterval = 200ms;
  static constexpr int kBurst = 10;
  static constexpr double kMostEarned = 2048;

  Instant spent_until_;
  double earned_ = 0;
};

}  // namespace outbox
