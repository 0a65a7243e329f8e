#pragma once

#include <cstdint>
#include <functional>
#include <map>

#include "relay/ledger.h"

namespace outbox {

/// Tells an event that makes an endpoint fail from an endpoint that fails for all. It does no I/O.
///
/// An event is to blame if it fails both before and after another has got through. To find that out, later events of
/// other keys are tried as witnesses. They go only at once after the held event has failed, so that they are unlikely
/// to be the first after an outage, and so to arrive out of commit order. Only where the held event's pauses are long
/// does the call stay open for events that come meanwhile.
class CulpritSearch {
 public:
  /// The event has failed alone. True if that shows it to be a culprit. `is_lasting` is as in Outcome.
  [[nodiscard]] bool convicts(Ticket ticket, Instant now, bool is_lasting = false);
  /// After that. True if the ledger is full and has no witness, so that none would ever be read. That is so for only
  /// one event between two successes: if another key fails too, the endpoint fails for all.
  [[nodiscard]] bool must_make_way(Ticket ticket);
  /// After that, for the event that is held.
  void call_witnesses(Ticket held, Instant now);
  /// Any message has been confirmed. True if it may have been a witness.
  bool note_success();
  /// The event will not be published again.
  void forget(Ticket ticket) { failures_.erase(ticket); }

  [[nodiscard]] bool wants_witness() const { return witnesses_left_ > 0; }
  /// Null if there is none for now. Each is the first of its line, and one that `may_go`.
  [[nodiscard]] Ledger::Entry* next_witness(Ledger& ledger, const std::function<bool(const Ledger::Entry&)>& may_go);
  void dismiss_witnesses() { witnesses_left_ = 0; }

 private:
  struct Failures {
    int count = 0;
    bool is_lasting = false;
    std::uint64_t successes = 0;  ///< Of all messages, by the last failure.

    [[nodiscard]] int before_witnesses() const;
  };

  std::map<Ticket, Failures> failures_;
  std::uint64_t successes_ = 0;
  Instant is_selective_until_;  ///< The endpoint has lately failed for some events only, so less proof is needed.
  Ticket held_ = 0;
  Ticket last_untried_ = 0;
  Ticket last_repeated_ = 0;
  int witnesses_left_ = 0;
  int repeats_left_ = 0;
  bool stays_open_ = false;
  bool has_called_ = false;
  bool lacks_witness_ = false;
  bool has_made_way_ = false;
};

}  // namespace outbox
