#pragma once

#include <string>
#include <variant>

#include "base/event.h"
#include "base/wait.h"

namespace outbox {

/// Every event before this position has been handed out, so it may be reported once they are all settled.
struct Checkpoint {
  Lsn lsn;
};
struct NothingYet {};
struct Exhausted {};
using SourceItem = std::variant<NothingYet, Event, Checkpoint, Exhausted>;

enum class SourceState {
  connecting,
  standby,  ///< Logged in, but another process holds the slot.
  streaming,
};

/// Events in delivery order. No call blocks, except close(). Any call may throw an Error that retrying cannot mend.
class Source {
 public:
  virtual ~Source() = default;

  /// Keeps the connection alive and reports `settled`. Called on every turn, also when no more events are wanted.
  /// Between two connections it returns another state than streaming at least once. A new connection hands out again
  /// whatever was not reported, and ignores `settled` on the call that first returns streaming.
  virtual SourceState tend(Instant now, Lsn settled) = 0;

  virtual SourceItem next() = 0;

  /// Whether stopping now would split a transaction, all of which would then come again.
  [[nodiscard]] virtual bool mid_transaction() const = 0;

  virtual void watch(Wait& wait, bool wants_more) const = 0;

  /// Why events cannot come; empty if they can.
  [[nodiscard]] virtual std::string trouble() const = 0;

  /// Reports the final position, and waits until `deadline` at most for the server to record it. Gives the position
  /// that was last reported, or none if the source has no positions.
  virtual Lsn close(Lsn settled, Instant deadline) = 0;
};

}  // namespace outbox
