#pragma once

#include <vector>

#include "base/backoff.h"
#include "base/store.h"
#include "relay/flood_log.h"
#include "relay/ledger.h"
#include "relay/mapping/mapping.h"
#include "relay/set_aside_state.h"
#include "telemetry/log.h"
#include "telemetry/progress.h"

namespace outbox {

/// Takes events through the database writes that come before they count as settled: clean-up, and setting aside.
/// Whatever gathers while one batch is being written makes the next, so batches grow with the load and never wait.
class Settler {
 public:
  struct Parts {
    Store& store;
    Ledger& ledger;
    Mapping& mapping;
    SetAsideState& aside;
    FloodLog& flood_log;
    Counts& counts;
  };

  Settler(const Parts& parts, std::uint32_t jitter_seed) : parts_(parts), backoff_(50ms, 2s, jitter_seed) {}

  /// The destination has the event, or it needs no subscriber.
  void finished(Ledger::Entry& entry);
  /// Keeps a record that it was let go, and only then settles it.
  void dropped(Ledger::Entry& entry, std::string reason, bool cleans_up);
  /// With the entry's reason.
  void set_aside(Ledger::Entry& entry, Placement placement);

  /// These four are for an event that was read back from where it had been set aside.
  void finished(const Event& stored);
  void note_drop(const Event& event, std::string reason);
  void remove(const Event& stored) { queued_.removals.push_back(*stored.set_aside); }
  /// Writes nothing if the entry says all that already.
  void revise(const Event& stored, Placement placement, std::string reason, Instant now);

  /// Settles what the store has finished. Gives the ticket of a held event that an operator wants parked.
  [[nodiscard]] std::optional<Ticket> collect(Instant now);

  /// Begins a batch if there is work. While there is a `held` event, also asks at intervals whether to park it.
  void submit(const Ledger::Entry* held, Instant now, Wait& wait);

  /// For a new stream. The entries that were still to be changed may be another database's by now.
  void restart() { queued_ = writing_ = {}; }

  [[nodiscard]] bool idle() const { return queued_.empty() && writing_.empty(); }
  [[nodiscard]] std::size_t unwritten_removals() const { return queued_.removals.size() + writing_.removals.size(); }
  [[nodiscard]] const std::string& stall_cause() const { return trouble_.reason(); }

 private:
  struct Writes {
    std::vector<Ticket> cleaning;
    std::vector<Receipt> receipts;
    std::vector<SetAsideRef> removals;
    std::vector<Drop> drops;
    std::vector<Revision> revisions;
    std::vector<std::pair<Ticket, Addition>> additions;

    [[nodiscard]] bool empty() const {
      return cleaning.empty() && removals.empty() && drops.empty() && revisions.empty() && additions.empty();
    }
  };

  /// False if the event has no row to clean up.
  bool queue_receipt(const Event& event);
  void try_again(const Error& failure, Instant now);
  void settle(Ticket ticket, const Addition& addition, Instant now);

  Parts parts_;
  Writes queued_;
  Writes writing_;
  bool busy_ = false;  ///< A batch is running. It may hold nothing but questions.
  std::optional<Ticket> asked_about_;
  Instant ask_at_;
  Instant retry_at_;
  Backoff backoff_;
  log::Trouble trouble_;
};

}  // namespace outbox
