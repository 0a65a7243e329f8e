#pragma once

#include <cstdint>
#include <deque>

#include "base/event.h"

namespace outbox {

/// Remembers the latest settled transactions, so that a reconnect need not publish those again that were settled
/// after the last record. Forgetting one only causes duplicates.
class RecentlySettled {
 public:
  static constexpr std::size_t kCapacity = 65'536;

  /// `event` and all before it are settled. A failover can undo the parking or deferring of an event and
  /// keep the event, so one that is `set_aside` is not remembered, nor is the rest of its transaction.
  void remember(const Event& event, bool set_aside);

  [[nodiscard]] bool contains(const Event& event) const;

 private:
  struct Entry {
    Lsn commit_lsn;
    Timestamp commit_time;
    /// The ordinals that this process saw settled. It may have resumed in the middle, after one that was parked.
    std::uint64_t first = 0;
    std::uint64_t end = 0;
    bool closed = false;
  };

  std::deque<Entry> entries_;  ///< By rising commit LSN.
};

}  // namespace outbox
