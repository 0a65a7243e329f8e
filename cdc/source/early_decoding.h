#pragma once

#include <atomic>
#include <limits>

#include "cdc/catalog/slots.h"

namespace outbox {

/// Whether the live slot is read with what pgoutput calls streaming. PostgreSQL then decodes a large transaction while
/// it runs, and does not spill it to disk and make every event wait at its commit.
///
/// That is given up at a transaction which cannot be taken that way, and taken up again once the slot has left that
/// transaction behind, with the whole backlog of the time. Any thread may call.
class EarlyDecoding {
 public:
  [[nodiscard]] bool is_on() const { return off_until_.load() == Lsn{}; }

  void give_up() { off_until_ = kNotKnownYet; }

  /// A new stream starts to decode at the slot's restart LSN, so it will neither meet that transaction nor take long.
  void reconsider(const Slot& slot) {
    auto until = off_until_.load();
    if (until == kNotKnownYet || slot.restart >= until)
      off_until_.compare_exchange_strong(until, until == kNotKnownYet ? slot.server_position : Lsn{});
  }

 private:
  static constexpr Lsn kNotKnownYet{std::numeric_limits<std::uint64_t>::max()};

  std::atomic<Lsn> off_until_;
};

}  // namespace outbox
