#pragma once

#include <algorithm>
#include <deque>
#include <vector>

#include "base/sink.h"
#include "publisher/stream/protocol.h"

namespace outbox::stream {

/// The messages of one publisher that await their confirms. Those of repeats come out of order.
class Unconfirmed {
 public:
  /// Ids rise for as long as any is unconfirmed.
  void add(PublishingId id, Ticket ticket) { messages_.push_back({id, ticket}); }

  void confirm(PublishingId id, std::vector<Outcome>& outcomes) {
    const auto found = !empty() && messages_.front().id == id ? messages_.begin()
                                                              : std::ranges::lower_bound(messages_, id, {}, &Sent::id);
    if (found == messages_.end() || found->id != id || std::exchange(found->is_confirmed, true)) return;
    outcomes.push_back({found->ticket});
    while (!empty() && messages_.front().is_confirmed) messages_.pop_front();
  }

  /// The connection is gone. The oldest message gets `oldest`, and the others are unknown.
  void abandon(Verdict oldest, std::string reason, std::vector<Outcome>& outcomes) {
    for (const auto& sent : std::exchange(messages_, {})) {
      if (!sent.is_confirmed)
        outcomes.push_back({sent.ticket, std::exchange(oldest, Verdict::unknown), std::exchange(reason, {})});
    }
  }

  [[nodiscard]] bool empty() const { return messages_.empty(); }

 private:
  struct Sent {
    PublishingId id;
    Ticket ticket;
    bool is_confirmed = false;
  };

  std::deque<Sent> messages_;  ///< The first is never confirmed.
};

}  // namespace outbox::stream
