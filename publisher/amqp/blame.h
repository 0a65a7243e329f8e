#pragma once

#include <cstdint>
#include <set>
#include <span>
#include <string>

#include "base/sink.h"

namespace outbox {

/// Decides whose fault it is when the broker closes the channel or the connection. The broker names no message, and
/// some of its codes can mean either the message or the connection. Every closure is followed by a new login, so it
/// outlives the channel: what happens to the same message again, alone, is that message's doing.
class Blame {
 public:
  struct Judgement {
    Verdict verdict;  ///< For the oldest message in flight. Any others are suspects.
    std::string remedy;
  };

  /// With `exchange_from_row`, a missing or forbidden exchange is the fault of the message that names it.
  explicit Blame(bool exchange_from_row) : exchange_from_row_(exchange_from_row) {}

  [[nodiscard]] Judgement judge(std::uint16_t reply_code, std::span<const Ticket> in_flight);

 private:
  bool exchange_from_row_;
  std::uint16_t last_code_ = 0;
  std::set<Ticket> present_;  ///< In flight at the latest closures with that code.
};

}  // namespace outbox
