#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/wait.h"

namespace outbox {

/// Notices when the relay falls behind because events wait for the confirm of an earlier one of their key.
class KeyWaitWatch {
 public:
  struct Turn {
    bool waits_for_key;  ///< Nothing else keeps the next event from going, and little is in flight.
    bool is_behind;
    std::uint64_t confirmed;
  };

  explicit KeyWaitWatch(bool strict_order) : strict_order_(strict_order) {}

  /// For every turn.
  void observe(const Turn& turn, Instant now, Wait& wait);

  /// Empty unless it is so now.
  [[nodiscard]] std::string cause() const;
  [[nodiscard]] Clock::duration total() const { return total_; }

 private:
  struct Period {
    Instant start;
    Clock::duration waited_before;
    std::uint64_t confirmed_before;
  };

  void judge(const Turn& turn, Instant now);

  bool strict_order_;
  Clock::duration total_{};
  std::optional<Instant> waiting_since_;
  std::optional<Period> period_;
  bool is_limited_ = false;
  bool has_logged_ = false;
  Instant quiet_until_;
};

}  // namespace outbox
