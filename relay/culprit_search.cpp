#include "relay/culprit_search.h"

#include <algorithm>
#include <utility>

namespace outbox {
namespace {

/// With the pauses of a hold these take about a second, which most passing failures do not outlast.
constexpr int kFailuresBeforeWitnesses = 6;
/// These are several seconds apart.
constexpr int kLastingFailuresBeforeWitnesses = 2;
constexpr int kFailuresOfACulprit = 3;
/// After one failure. A long run of culprits must not hide the others, yet an endpoint that is down must not be
/// hammered. So each event is soon tried once, but few are tried again.
constexpr int kMostWitnesses = 1024;
constexpr int kMostRepeatedWitnesses = 16;
constexpr Duration kMemoryOfACulprit = 1min;

}  // namespace

int CulpritSearch::Failures::before_witnesses() const {
  return is_lasting ? kLastingFailuresBeforeWitnesses : kFailuresBeforeWitnesses;
}

bool CulpritSearch::convicts(Ticket ticket, Instant now, bool is_lasting) {
  auto& failures = failures_[ticket];
  failures.is_lasting = is_lasting;
  const bool others_succeed = std::exchange(failures.successes, successes_) < successes_;
  if (++failures.count < (now < is_selective_until_ ? 2 : kFailuresOfACulprit) || !others_succeed) return false;
  is_selective_until_ = now + kMemoryOfACulprit;
  return true;
}

bool CulpritSearch::must_make_way(Ticket ticket) {
  const bool has_kept_failing = failures_[ticket].count > failures_[ticket].before_witnesses();
  return ticket == held_ && has_kept_failing && lacks_witness_ && !std::exchange(has_made_way_, true);
}

void CulpritSearch::call_witnesses(Ticket held, Instant now) {
  if (std::exchange(held_, held) != held) last_repeated_ = held;
  last_untried_ = held;
  const auto& failures = failures_[held];
  int count = failures.count < failures.before_witnesses() ? 0 : 1;
  for (int failure = failures.before_witnesses(); failure < failures.count && count < kMostWitnesses; ++failure)
    count *= 4;
  witnesses_left_ = now < is_selective_until_ ? kMostWitnesses : count;
  repeats_left_ = kMostRepeatedWitnesses;
  stays_open_ = failures.is_lasting;
  has_called_ = lacks_witness_ = false;
}

bool CulpritSearch::note_success() {
  ++successes_;
  has_made_way_ = false;
  dismiss_witnesses();
  return std::exchange(has_called_, false);
}

// The untried ones come first, nearest first. If there are none, the others take turns.
Ledger::Entry* CulpritSearch::next_witness(Ledger& ledger, const std::function<bool(const Ledger::Entry&)>& may_go) {
  const auto next_after = [&](Ticket& last, bool has_failed) -> Ledger::Entry* {
    while (last < ledger.newest_ticket()) {
      auto* entry = ledger.find(++last);
      const bool is_up = entry != nullptr && entry->stage == Ledger::Stage::waiting && !entry->is_behind();
      if (is_up && failures_.contains(last) == has_failed && may_go(*entry)) return entry;
    }
    return nullptr;
  };
  auto* witness = next_after(last_untried_, false);
  if (witness != nullptr) repeats_left_ = 0;
  if (witness == nullptr && repeats_left_ > 0) {
    witness = next_after(last_repeated_, true);
    if (witness == nullptr && !has_called_) witness = next_after(last_repeated_ = held_, true);
    repeats_left_ = witness == nullptr ? 0 : repeats_left_ - 1;
  }
  lacks_witness_ = witness == nullptr && !has_called_ && !ledger.has_room();
  has_called_ = has_called_ || witness != nullptr;
  if (witness != nullptr) --witnesses_left_;
  if (witness == nullptr && !stays_open_) dismiss_witnesses();
  return witness;
}

}  // namespace outbox
