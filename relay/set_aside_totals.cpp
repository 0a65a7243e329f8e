#include "relay/set_aside_totals.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

namespace outbox {
namespace {

/// A census reads the whole table. It shows what others have done to it, and how long events have waited.
constexpr Duration kCensusAfterAChange = 200ms;
constexpr Duration kCensusInterval = 2s;
constexpr Duration kCensusIntervalWhenEmpty = 5s;
constexpr Duration kLongestCensusInterval = 30s;
constexpr int kRestsForEachCensus = 20;

void tally(SetAsideKind kind, Bytes size, int sign, Census& census) {
  if (kind == SetAsideKind::scheduled) return void(census.scheduled += sign);
  (kind == SetAsideKind::parked ? census.parked : census.deferred) += sign;
  census.bytes += sign * static_cast<std::int64_t>(size.count);
}

void add_up(const Census& change, int sign, Census& census) {
  for (const auto member : {&Census::parked, &Census::deferred, &Census::scheduled, &Census::bytes})
    census.*member = std::max<std::int64_t>(census.*member + sign * change.*member, 0);
}

}  // namespace

void SetAsideTotals::count(const Addition& addition, int sign, Census& census) {
  tally(addition.placement.kind, stored_size_of(addition.event->row), sign, census);
}

std::string SetAsideTotals::limit_reached() const {
  if (stored_.parked + stored_.deferred + unwritten_.parked + unwritten_.deferred >= limits_.events)
    return fmt::format("--max-deferred ({}) is reached", limits_.events);
  if (std::cmp_greater_equal(stored_.bytes + unwritten_.bytes, limits_.bytes.count))
    return fmt::format("--max-deferred-bytes ({}) is reached", describe(limits_.bytes));
  return "";
}

Instant SetAsideTotals::census_at() const {
  const bool is_empty = stored_.parked + stored_.deferred + stored_.scheduled == 0;
  const auto when_still = is_empty ? kCensusIntervalWhenEmpty : kCensusInterval;
  return counted_at_ + std::clamp<Clock::duration>(census_took_ * kRestsForEachCensus,
                                                   has_changed_ ? kCensusAfterAChange : when_still,
                                                   kLongestCensusInterval);
}

Instant SetAsideTotals::due() const { return is_watched_ ? std::min(census_at(), release_at_) : Instant::max(); }

void SetAsideTotals::add_work(SetAsideWork& work, Instant now) {
  Asked asked{.writes = work.writes(), .at = now};
  for (const auto& addition : work.additions) count(addition, 1, asked.added);
  for (const auto& removal : work.removals) tally(removal.placement.kind, removal.size, -1, asked.changed);
  for (const auto& [was, placement, reason] : work.revisions) {
    tally(was.placement.kind, was.size, -1, asked.changed);
    tally(placement.kind, was.size, 1, asked.changed);
  }
  has_changed_ = has_changed_ || asked.writes;
  work.census = work.reload || ((is_watched_ || !work.additions.empty()) && now >= census_at());
  if (is_watched_) work.last_parked_entry = stored_.last_parked_entry;
  work.release = asked.releases = is_watched_ && (work.census || has_due_events(now) || asked.added.scheduled > 0);
  asked_ = asked;
}

void SetAsideTotals::absorb(const SetAsideAnswer* answer, Instant now) {
  const auto asked = std::exchange(asked_, {});
  if (!asked) return;  // the batch was begun for an earlier stream
  if (answer == nullptr) {
    if (asked->writes) counted_at_ = {};  // it may have been done all the same
    return;
  }
  add_up(asked->added, -1, unwritten_);
  add_up(asked->added, 1, stored_);
  add_up(asked->changed, 1, stored_);
  add_up({.deferred = answer->released, .scheduled = -answer->released}, 1, stored_);
  has_changed_ = has_changed_ || answer->released > 0;
  if (asked->releases) release_at_ = answer->until_next_due ? now + *answer->until_next_due : Instant::max();
  if (!answer->census) return;
  stored_ = *answer->census;
  counted_at_ = now;
  census_took_ = now - asked->at;
  has_changed_ = false;
}

}  // namespace outbox
