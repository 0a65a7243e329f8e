#pragma once

#include <vector>

#include "base/backoff.h"
#include "base/store.h"
#include "relay/ledger.h"
#include "relay/mapping/mapping.h"
#include "telemetry/log.h"
#include "telemetry/progress.h"

namespace outbox {

/// Takes events through the database writes that come before they count as settled: clean-up and parking.
/// Whatever gathers while one batch is being written makes the next, so batches grow with the load and never wait.
class Settler {
 public:
  Settler(Store& store, Ledger& ledger, Mapping& mapping, Counts& counts);

  void confirmed(Ledger::Entry& entry);
  void park(Ledger::Entry& entry);
  /// For an entry that is safe in the table of parked events.
  void settle_as_parked(Ledger::Entry& entry);

  /// Settles what the store has finished. Gives the ticket of a held event that it has parked at an operator's
  /// request. That event stays held until then, so nothing passes it if the write fails. The caller settles it.
  [[nodiscard]] std::optional<Ticket> collect(Instant now);

  /// Begins a batch if there is work. While there is a `held` event, also asks at intervals whether to park it.
  void submit(const Ledger::Entry* held, Instant now, Wait& wait);

  [[nodiscard]] bool idle() const { return queued_.empty() && writing_.empty(); }
  [[nodiscard]] std::string trouble() const { return idle() ? "" : trouble_.reason(); }

 private:
  /// How far an operator's `parked add` for the held event has got. Each step takes one batch.
  enum class Request {
    none,
    asking,   ///< The running batch asks whether there is one.
    granted,  ///< There is. The next batch parks the event, if it is still the one that is held.
    parking,  ///< The running batch does that.
  };

  void add_request(const Ledger::Entry& held, Instant now, StoreBatch& batch);
  [[nodiscard]] Receipt receipt_for(const Event& event);
  void settle(Ticket ticket);

  Store& store_;
  Ledger& ledger_;
  Mapping& mapping_;
  Counts& counts_;

  std::vector<Ticket> queued_;
  std::vector<Ticket> writing_;
  bool busy_ = false;  ///< A batch is running. It may hold nothing but a request.
  Request request_ = Request::none;
  Ticket requested_ = 0;  ///< The event that request_ is about.
  Instant ask_at_;
  Instant retry_at_;
  Backoff backoff_{50ms, 2s};
  log::Trouble trouble_;
};

}  // namespace outbox
