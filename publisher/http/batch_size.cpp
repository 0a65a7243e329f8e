#include "publisher/http/batch_size.h"

#include <algorithm>

namespace outbox {

void BatchSize::accepted(std::size_t count) {
  if (count >= doubted_) doubted_ = kNone;
  smaller_fits_ = true;
  proven_ = std::max(proven_, count);
  if (count > ceiling_) settle_on(count, 0);
  if (wait_left_ > 0) --wait_left_;
  size_ = std::max(size_, std::min(count * 2, wait_left_ > 0 ? ceiling_ : most_));
}

void BatchSize::doubt(std::size_t count) {
  if (count > ceiling_) {
    if (wait_left_ == 0) settle_on(ceiling_, std::clamp(wait_ * 4, kShortestWait, kLongestWait));
  } else if (count >= doubted_ && smaller_fits_) {
    settle_on((count + 1) / 2, kShortestWait);
  }
  proven_ = std::min(proven_, (count + 1) / 2);
  // Where a single event fails, that event or an outage explains the failures before it too.
  doubted_ = count > 1 ? count : kNone;
  smaller_fits_ = false;
}

void BatchSize::halve(std::size_t count) { size_ = std::min(size_, (count + 1) / 2); }

void BatchSize::settle_on(std::size_t ceiling, std::size_t wait) {
  ceiling_ = ceiling;
  size_ = std::min(size_, ceiling);
  wait_left_ = wait_ = wait;
}

}  // namespace outbox
