#include "relay/window.h"

#include <utility>

#include "base/error.h"

namespace outbox {

std::optional<Instant> Window::opens_for(const Ledger::Entry& entry) const {
  // A new event waits for the retries, or it would overtake one that is refused again.
  if (!entry.refusal) return retries_in_flight_ == 0 ? std::optional{paced_at_} : std::nullopt;
  // With each success more retries may overlap. A returned message reached no queue, so that is harmless. A nacked one
  // may have reached others, and may be overtaken if its queue fills again. A suspect must go alone to be identified.
  constexpr std::size_t kSuccessesForEachNacked = 32;
  std::size_t allowance = 1;
  if (entry.refusal == Verdict::unroutable || entry.refusal == Verdict::failed) allowance += retry_successes_;
  if (entry.refusal == Verdict::route_refused) allowance += retry_successes_ / kSuccessesForEachNacked;
  // Once the culprit is known the others double, so they are soon at full speed, unless there are many culprits.
  if (entry.refusal == Verdict::suspect && culprit_known_) allowance += retry_successes_;
  return in_flight_ < allowance ? std::optional{std::max(paced_at_, retry_at_)} : std::nullopt;
}

void Window::sent(const Ledger::Entry& entry, Instant now) {
  ++in_flight_;
  if (entry.refusal) ++retries_in_flight_;
  if (rules_.events_per_second > 0) {
    constexpr auto kMostCredit = 5ms;  // makes up for late wake-ups, but allows no burst after a pause
    paced_at_ = std::max(paced_at_, now - kMostCredit) +
                std::chrono::nanoseconds{1s} / static_cast<std::int64_t>(rules_.events_per_second);
  }
}

void Window::landed(const Ledger::Entry& entry) {
  invariant(entry.stage == Ledger::Stage::in_flight && in_flight_ > 0);
  --in_flight_;
  if (entry.refusal) --retries_in_flight_;
}

void Window::identified_culprit() {
  culprit_known_ = true;
  retry_successes_ = 0;
}

void Window::refused(const Ledger::Entry& entry, Instant now) {
  retry_successes_ = 0;
  if (entry.refusal == Verdict::suspect) culprit_known_ = false;
  // A suspect may be innocent, so it is retried at once. And only the oldest refused event sets the pace.
  if (entry.refusal == Verdict::suspect || (held_ && *held_ < entry.ticket)) return;
  if (std::exchange(held_, entry.ticket) != entry.ticket) {
    backoff_.reset();
    slow_backoff_.reset();
  }
  auto& backoff = entry.is_refusal_lasting ? slow_backoff_ : backoff_;
  // Each attempt at a harmful message leaves copies behind. It is still tried, since the fault may be the broker's own.
  retry_at_ = now + (entry.refusal == Verdict::harmful ? 5min : backoff.next());
}

void Window::released(const Ledger::Entry& entry) {
  if (entry.refusal) ++retry_successes_;
  if (held_ != entry.ticket) return;
  held_.reset();
  retry_at_ = {};
}

void Window::restart() { *this = Window{rules_}; }

}  // namespace outbox
