#pragma once

#include <map>
#include <string>

#include "base/wait.h"

namespace outbox {

/// Logs each message that is parked, deferred or dropped, until there are too many. Then it logs a summary at
/// intervals.
class FloodLog {
 public:
  FloodLog() = default;
  ~FloodLog() { summarise(); }
  FloodLog(const FloodLog&) = delete;
  FloodLog& operator=(const FloodLog&) = delete;

  /// `fate` is a constant, such as "parked".
  void note(std::string_view fate, const std::string& id, const std::string& reason, Instant now);

  /// For every turn.
  void tend(Instant now, Wait& wait);

 private:
  struct Flood {
    std::uint64_t count = 0;  ///< In this interval.
    std::uint64_t unlogged = 0;
    std::string last_id;
    std::string last_reason;
  };

  void summarise();

  std::map<std::string_view, Flood> floods_;
  Instant ends_at_;
};

}  // namespace outbox
