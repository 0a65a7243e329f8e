#pragma once

#include <unordered_set>

#include "base/event.h"
#include "base/sink.h"

namespace outbox {

/// The routes whose last refusal closed the channel, as a missing exchange does. Their events go alone, since all that
/// was in flight with them would have to be sent again.
class ClosingRoutes {
 public:
  [[nodiscard]] bool empty() const { return routes_.empty(); }
  [[nodiscard]] bool contains(Route route) const { return routes_.contains(route); }
  void hear_of(Route route, const Outcome& outcome) {
    const bool is_unroutable = outcome.verdict == Verdict::unroutable;
    if (is_unroutable && outcome.ended_session) {
      if (routes_.size() == kMost) routes_.clear();
      routes_.insert(route);
    } else if (is_unroutable || outcome.verdict == Verdict::confirmed) {
      routes_.erase(route);
    }
  }

 private:
  static constexpr std::size_t kMost = 4096;

  std::unordered_set<Route> routes_;
};

}  // namespace outbox
