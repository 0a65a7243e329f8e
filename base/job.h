#pragma once

#include <future>
#include <thread>
#include <utility>

#include "base/wait.h"

namespace outbox {

/// Blocking work, such as a login or a query, kept off the main loop, which is woken when it ends.
/// A Job can be dropped while it runs, so the work must own everything that it touches.
template <typename Result>
class Job {
 public:
  template <typename Work>
  void start(Work work) {
    std::packaged_task<Result()> task{std::move(work)};
    result_ = task.get_future();
    std::thread{[task = std::move(task)]() mutable {
      task();
      task = {};
      Wait::wake();
    }}.detach();
  }

  /// True from start() until take().
  [[nodiscard]] bool started() const { return result_.valid(); }
  [[nodiscard]] bool finished(Instant by = {}) const {
    return started() && result_.wait_until(by) == std::future_status::ready;
  }

  /// Gives the result of a finished job, or throws what it threw.
  Result take() { return result_.get(); }

 private:
  std::future<Result> result_;
};

}  // namespace outbox
