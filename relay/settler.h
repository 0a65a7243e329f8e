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
  Settler(Store& store, Ledger& ledger, Mapping& mapping, Counts& counts, bool clean_table);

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
  [[nodiscard]] Receipt receipt_for(const Event& event);
  void settle(Ticket ticket);

  Store& store_;
  Ledger& ledger_;
  Mapping& mapping_;
  Counts& counts_;
  bool clean_table_;

  std::vector<Ticket> queued_;
  std::vector<Ticket> writing_;
  bool busy_ = false;
  std::optional<Ticket> asked_about_;
  std::optional<Ticket> requested_;
  std::optional<Ticket> parking_held_;
  Instant ask_at_;
  Instant retry_at_;
  Backoff backoff_{50ms, 2s};
  log::Trouble trouble_;
};

}  // namespace outbox
