#include "relay/recent.h"

#include <algorithm>

namespace outbox {

void RecentlySettled::remember(const Event& event) {
  if (!event.transaction || event.parked_entry) return;
  const auto& transaction = *event.transaction;
  if (entries_.size() == kCapacity && transaction.commit_lsn < entries_.front().commit_lsn) return;
  // Anything later belongs to a history that a restore has undone.
  while (!entries_.empty() && entries_.back().commit_lsn >= transaction.commit_lsn) entries_.pop_back();
  entries_.push_back({transaction.commit_lsn, transaction.commit_time, event.ordinal});
  if (entries_.size() > kCapacity) entries_.pop_front();
}

bool RecentlySettled::contains(const Event& event) const {
  if (!event.transaction || entries_.empty() || event.transaction->commit_lsn > entries_.back().commit_lsn)
    return false;
  const auto& entry = *std::ranges::lower_bound(entries_, event.transaction->commit_lsn, {}, &Entry::commit_lsn);
  return entry.commit_lsn == event.transaction->commit_lsn && entry.commit_time == event.transaction->commit_time &&
         event.ordinal <= entry.last_ordinal;
}

}  // namespace outbox
