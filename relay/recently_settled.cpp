#include "relay/recently_settled.h"

#include <algorithm>

namespace outbox {

void RecentlySettled::remember(const Event& event, bool set_aside) {
  // Only events of the slot come again after a reconnect.
  if (!event.transaction || event.set_aside) return;
  const auto& [lsn, time, xid] = *event.transaction;
  // Nearly always the event is of the newest transaction or a later one. Older ones come when the slot has gone back.
  auto entry = entries_.end();
  if (!entries_.empty() && lsn <= entries_.back().commit_lsn) {
    entry =
        lsn == entries_.back().commit_lsn ? entry - 1 : std::ranges::lower_bound(entries_, lsn, {}, &Entry::commit_lsn);
  }
  if (entry == entries_.end() || entry->commit_lsn != lsn || entry->commit_time != time) {
    // At an old LSN, only a commit that is newer than all we know shows a restore, which has undone the later entries.
    // Any other is from before this process began: the slot went back further than our memory does.
    if (entry != entries_.end() && time <= entries_.back().commit_time) return;
    entries_.erase(entry, entries_.end());
    if (entries_.size() == kCapacity) entries_.pop_front();
    entry = entries_.insert(entries_.end(), {lsn, time, event.ordinal});
  }
  entry->closed = entry->closed || set_aside;
  if (!entry->closed) entry->end = std::max(entry->end, event.ordinal + 1);
}

bool RecentlySettled::contains(const Event& event) const {
  if (!event.transaction || entries_.empty() || event.transaction->commit_lsn > entries_.back().commit_lsn)
    return false;
  const auto& entry = *std::ranges::lower_bound(entries_, event.transaction->commit_lsn, {}, &Entry::commit_lsn);
  // The time tells the same transaction from another that a restored database put at the same LSN.
  return entry.commit_lsn == event.transaction->commit_lsn && entry.commit_time == event.transaction->commit_time &&
         event.ordinal >= entry.first && event.ordinal < entry.end;
}

}  // namespace outbox
