#pragma once

#include <optional>
#include <string>
#include <variant>

#include "base/event.h"
#include "base/origin.h"
#include "base/position.h"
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

/// Whether a source keeps its position in the database as well as in the slot, and how that is going.
struct Recording {
  bool is_on = false;                    ///< If so, a stop inside a transaction repeats nothing.
  std::optional<Instant> waiting_since;  ///< The slot has been waiting for a record since then.
  bool awaits_first = false;             ///< Until this stream has made a record, an audit may yet find a gap.
  std::string trouble;                   ///< Why the last attempt failed.
};

/// Why events cannot flow, whichever part is to blame. Without a cause, they can.
struct Hindrance {
  std::string cause;
  std::string held_id;      ///< Empty unless a message is held.
  bool only_slows = false;  ///< They do flow, but fall behind.
};

/// Events in delivery order. No call blocks. Any call may throw an Error that retrying cannot mend.
class Source {
 public:
  virtual ~Source() = default;

  /// Keeps the connection alive and reports `settled`. Called on every turn, also when no more events are wanted.
  /// Between two connections it returns another state than streaming at least once. A new connection hands out again
  /// whatever was neither reported nor recorded, and ignores `settled` on the call that first returns streaming.
  virtual SourceState tend(Instant now, const Position& settled) = 0;

  virtual SourceItem next() = 0;

  /// The tables that its events come from. They are known by the time that tend() returns streaming, and change only
  /// between two connections.
  [[nodiscard]] virtual const OutboxTables& tables() const = 0;

  /// Whether stopping now would split a transaction.
  [[nodiscard]] virtual bool mid_transaction() const = 0;

  [[nodiscard]] virtual Recording recording() const { return {}; }

  /// In all. It does not count as time without progress.
  [[nodiscard]] virtual Clock::duration time_in_audits() const { return {}; }

  /// Null unless the source was asked to find it. It is known and changes as tables() does.
  [[nodiscard]] virtual const Origin* origin() const { return nullptr; }

  /// For every turn.
  virtual void hear_of(const Hindrance& /*hindrance*/, Instant /*now*/) {}

  virtual void watch(Wait& wait, bool wants_more) const = 0;

  /// Why events cannot come; empty if they can.
  [[nodiscard]] virtual std::string stall_cause() const = 0;

  /// Reports the final position, and gives the server until `deadline` to record it. Call it on every turn, in place
  /// of all other calls, until it gives the position that was last reported. That is 0/0 if there was none.
  virtual std::optional<Lsn> close(Instant now, const Position& settled, Instant deadline, Wait& wait) = 0;
};

}  // namespace outbox
