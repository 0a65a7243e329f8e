#pragma once

#include <optional>

#include "base/backoff.h"
#include "relay/ledger.h"

namespace outbox {

struct WindowRules {
  std::uint64_t events_per_second = 0;  ///< 0 is no limit.
  std::uint32_t jitter_seed = fresh_seed();
};

/// Decides when the ledger's first waiting event may be published.
///
/// While all is well, that is at once. After a refusal, the oldest refused event goes alone, with back-off, until it
/// settles. The other refused ones follow before any new event does.
class Window {
 public:
  explicit Window(WindowRules rules)
      : rules_(rules),
        backoff_(50ms, 5s, rules.jitter_seed),
        slow_backoff_(kPauseAfterLastingRefusal, 30s, rules.jitter_seed) {}

  /// The earliest time to publish `entry`, or nothing if an outcome has to come first.
  [[nodiscard]] std::optional<Instant> opens_for(const Ledger::Entry& entry) const;

  void sent(const Ledger::Entry& entry, Instant now);

  /// An entry that was in flight no longer is. Call this before changing its refusal.
  void landed(const Ledger::Entry& entry);

  /// A suspect has been refused by name, so the others need not go alone any more.
  void identified_culprit();

  /// The entry has a new refusal, and waits for another attempt.
  void refused(const Ledger::Entry& entry, Instant now);

  /// Another message has got through, so the held one need not wait out its pause.
  void cut_pause() { retry_at_ = {}; }

  /// The entry will not be published again.
  void released(const Ledger::Entry& entry);

  /// Goes with Ledger::restart().
  void restart();

  [[nodiscard]] std::size_t in_flight() const { return in_flight_; }

  [[nodiscard]] bool is_retrying() const { return retries_in_flight_ > 0; }

  /// The oldest event that has been refused by name and is still to be delivered.
  [[nodiscard]] std::optional<Ticket> held() const { return held_; }

 private:
  WindowRules rules_;
  Backoff backoff_;
  Backoff slow_backoff_;
  std::size_t in_flight_ = 0;
  std::size_t retries_in_flight_ = 0;
  std::size_t retry_successes_ = 0;  ///< Since the last refusal.
  bool culprit_known_ = false;
  std::optional<Ticket> held_;
  Instant retry_at_;
  Instant paced_at_;
};

}  // namespace outbox
