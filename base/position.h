#pragma once

#include <cstdint>

#include "base/lsn.h"
#include "base/timestamp.h"

namespace outbox {

/// How far the stream is settled. A slot can hold only `lsn`, so it cannot stand inside a transaction. This can.
struct Position {
  /// The first `events` events of one transaction. The time tells it from another that a restore put at the same LSN.
  struct Events {
    Lsn commit_lsn;
    Timestamp commit_time;
    std::uint64_t events = 0;
    friend bool operator==(const Events&, const Events&) = default;
  };

  Lsn lsn;        ///< Every transaction that commits before this is settled.
  Events latest;  ///< Up to the last settled event.

  [[nodiscard]] bool covers(Lsn commit_lsn, std::uint64_t ordinal) const {
    return commit_lsn < lsn || (commit_lsn == latest.commit_lsn && ordinal < latest.events);
  }
  [[nodiscard]] bool is_inside_transaction() const { return latest.events > 0 && latest.commit_lsn >= lsn; }
  friend bool operator==(const Position&, const Position&) = default;
};

}  // namespace outbox
