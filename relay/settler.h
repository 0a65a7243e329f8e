#pragma once

#include <vector>

#include "base/backoff.h"
#include "base/store.h"
#include "relay/deferred_summary.h"
#include "relay/flood_log.h"
#include "relay/ledger.h"
#include "relay/mapping/mapping.h"
#include "relay/retrier.h"
#include "telemetry/log.h"
#include "telemetry/progress.h"

namespace outbox {

/// Takes events through the database writes that come before they count as settled: clean-up, parking and deferring.
/// Whatever gathers while one batch is being written makes the next, so batches grow with the load and never wait.
/// The questions of the summary and the retrier travel in the same batches, so their answers fit the writes.
class Settler {
 public:
  struct Parts {
    Store& store;
    Ledger& ledger;
    Mapping& mapping;
    DeferredSummary& summary;
    Retrier& retrier;
    FloodLog& flood_log;
    Counts& counts;
  };

  Settler(const Parts& parts, std::uint32_t jitter_seed) : parts_(parts), backoff_(50ms, 2s, jitter_seed) {}

  /// The destination has the event, or it needs no subscriber.
  void finished(Ledger::Entry& entry);
  void park(Ledger::Entry& entry, Instant now);
  void defer(Ledger::Entry& entry);
  /// For an entry that is safe in the table of parked events.
  void settle_as_parked(Ledger::Entry& entry, Instant now);

  /// These three remove a deferred event's entry.
  void finished(const DeferredEvent& deferred);
  void park(const DeferredEvent& deferred, std::string reason);
  void drop(const DeferredEvent& deferred);

  /// Settles what the store has finished. Gives the ticket of a held event that it has parked at an operator's
  /// request. That event stays held until then, so nothing passes it if the write fails. The caller settles it.
  [[nodiscard]] std::optional<Ticket> collect(Instant now);

  /// Begins a batch if there is work. While there is a `held` event, also asks at intervals whether to park it.
  void submit(const Ledger::Entry* held, Instant now, Wait& wait);

  /// For a new stream. The deferred events that were still to be removed may be another database's by now.
  void restart() { removals_ = removing_ = {}; }

  [[nodiscard]] bool idle() const {
    return queued_.empty() && writing_.empty() && removals_.receipts.empty() && removing_.receipts.empty();
  }
  [[nodiscard]] std::string stall_cause() const {
    return idle() && parts_.summary.is_loaded() ? "" : trouble_.reason();
  }

 private:
  /// How far an operator's `parked add` for the held event has got. Each step takes one batch.
  enum class Request {
    none,
    asking,   ///< The running batch asks whether there is one.
    granted,  ///< There is. The next batch parks the event, if it is still the one that is held.
    parking,  ///< The running batch does that.
  };

  /// Of deferred events, which are in no ledger.
  struct Removals {
    std::vector<Receipt> receipts;
    std::vector<Parking> parkings;
  };

  [[nodiscard]] Instant due(bool is_holding) const;
  void add_queued(StoreBatch& batch);
  void add_request(const Ledger::Entry& held, Instant now, StoreBatch& batch);
  [[nodiscard]] Receipt receipt_for(const Event& event);
  void try_again(const Error& failure, bool is_awaited, Instant now);
  void settle(Ticket ticket, Instant now);

  Parts parts_;

  std::vector<Ticket> queued_;
  std::vector<Ticket> writing_;
  Removals removals_;
  Removals removing_;
  bool busy_ = false;  ///< A batch is running. It may hold nothing but questions.
  Request request_ = Request::none;
  Ticket requested_ = 0;  ///< The event that request_ is about.
  Instant ask_at_;
  Instant retry_at_;
  Backoff backoff_;
  log::Trouble trouble_;
};

}  // namespace outbox
