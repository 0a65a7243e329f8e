#include "relay/retry_pace.h"

#include <utility>

namespace outbox {

// Beside a slow consumer, doubling until each refusal would waste up to as many attempts as succeed. So a burst stops
// at what the last one got through, and tries for more only when it can afford a failure.
std::optional<Duration> RetryPace::after_round(std::size_t confirmed, std::size_t refused) {
  burst_ += confirmed;
  credit_ = std::clamp(credit_ + 0.5 * static_cast<double>(confirmed) - static_cast<double>(refused), -2.0, 8.0);
  if (refused > 0 && burst_ > 0) {
    room_ = burst_;
    return end_burst(std::max(burst_ > 2 ? pause_ / 4 : pause_ * 4 / 5, kFirstPause / 4));
  }
  if (refused > 0) {
    // Twice in a row is an outage, after which the queue may have any amount of room.
    if (!promising_) {
      room_ = kUnknown;
      credit_ = 0;
    }
    return end_burst(std::min(pause_ * 2, kLongestPause));
  }
  if (burst_ < room_) {
    round_ = std::min({round_ * 2, room_ - burst_, kLargestRound});
  } else if (credit_ >= 1) {
    room_ = kUnknown;
    round_ = 1;
  } else {
    return end_burst(std::max(pause_ * 4 / 5, kFirstPause / 4));
  }
  promising_ = true;
  return std::nullopt;
}

Duration RetryPace::end_burst(Duration pause) {
  promising_ = std::exchange(burst_, 0) > 0;
  round_ = 1;
  return pause_ = pause;
}

void RetryBudget::spend(Instant now) {
  if (earned_ >= 1) {
    earned_ -= 1;
  } else {
    spent_until_ = std::max(spent_until_, now) + kInterval;
  }
}

}  // namespace outbox
