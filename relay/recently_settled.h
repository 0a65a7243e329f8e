#pragma once

#include <cstdint>
#include <deque>

#include "base/event.h"

namespace outbox {

/// Remembers the latest settled transactions, so that a reconnect, which starts from the slot's lazily saved
/// position, need not publish them again. Forgetting one only causes duplicates.
class RecentlySettled {
 public:
  static constexpr std::size_t kCapacity = 65'536;

  /// `event` and all before it in its transaction are settled. A failover can undo the parking of an event and
  /// keep the event, so one that is `parked` is not remembered, nor is the rest of its transaction.
  void remember(const Event& event, bool parked);

  [[nodiscard]] bool contains(const Event& event) const;

 private:
  struct Entry {
    Lsn commit_lsn;
    Timestamp commit_time;
    std::uint64_t skippable = 0;  ///< Ordinals below this.
    bool closed = false;
  };

  std::deque<Entry> entries_;  ///< By rising commit LSN.
};

}  // namespace outbox
