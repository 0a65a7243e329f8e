#include "relay/culprit_search.h"

#include <algorithm>
#include <utility>

namespace outbox {
namespace {

/// With the pauses of a hold these take about a second, which most passing failures do not outlast.
constexpr int kFailuresBeforeWitnesses = 6;
constexpr int kFailuresOfACulprit = 3;
constexpr int kMostWitnesses = 16;
constexpr Duration kMemoryOfACulprit = 1min;

}  // namespace

bool CulpritSearch::convicts(Ticket ticket, Instant now) {
  auto& failures = failures_[ticket];
  const bool others_succeed = std::exchange(failures.successes, successes_) < successes_;
  if (++failures.count < (now < is_selective_until_ ? 2 : kFailuresOfACulprit) || !others_succeed) return false;
  is_selective_until_ = now + kMemoryOfACulprit;
  return true;
}

void CulpritSearch::call_witnesses(Ticket held, Instant now) {
  if (std::exchange(held_, held) != held) last_witness_ = held;
  const int beyond = failures_[held].count - kFailuresBeforeWitnesses;
  witnesses_left_ = now < is_selective_until_ ? kMostWitnesses : std::clamp(1 + 3 * beyond, 0, kMostWitnesses);
  ends_with_newest_ = witnesses_left_ > 1;
  has_called_ = false;
}

bool CulpritSearch::note_success() {
  ++successes_;
  dismiss_witnesses();
  return std::exchange(has_called_, false);
}

// They take turns, nearest first. A long run of culprits would hide the others for long, so the newest comes last.
Ledger::Entry* CulpritSearch::next_witness(Ledger& ledger, const std::function<bool(const Ledger::Entry&)>& may_go) {
  const auto usable = [&](Ticket ticket) {
    auto* entry = ledger.find(ticket);
    const bool is_up = entry != nullptr && entry->stage == Ledger::Stage::waiting && !entry->is_behind();
    return is_up && may_go(*entry) ? entry : nullptr;
  };
  Ledger::Entry* witness = nullptr;
  if (--witnesses_left_ == 0 && ends_with_newest_) {
    for (auto ticket = ledger.newest_ticket(); witness == nullptr && ticket > last_witness_; --ticket)
      witness = usable(ticket);
  } else {
    if (!has_called_ && last_witness_ >= ledger.newest_ticket()) last_witness_ = held_;
    while (witness == nullptr && last_witness_ < ledger.newest_ticket()) witness = usable(++last_witness_);
  }
  if (witness == nullptr) dismiss_witnesses();
  has_called_ = has_called_ || witness != nullptr;
  return witness;
}

}  // namespace outbox
