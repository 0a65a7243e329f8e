#include "relay/deferred_summary.h"

#include <fmt/core.h>

#include <utility>

namespace outbox {
namespace {

/// A census reads the whole table. It is needed only to learn of what an operator has removed.
constexpr Duration kCensusInterval = 30s;
constexpr Duration kCensusIntervalWhenSmallOrFull = 2s;
constexpr std::int64_t kFewEvents = 10'000;

}  // namespace

std::string DeferredSummary::refusal_of(const Event& event) const {
  const auto size = size_of(event.row);
  if (size > kLargestCopiedRow) return fmt::format("a row of over {} cannot be deferred", describe(kLargestCopiedRow));
  if (stored_.events + unwritten_.events >= limits_.events)
    return fmt::format("--max-deferred ({}) is reached", limits_.events);
  if (std::cmp_greater_equal(stored_.bytes + unwritten_.bytes, limits_.bytes.count))
    return fmt::format("--max-deferred-bytes ({}) is reached", describe(limits_.bytes));
  return "";
}

void DeferredSummary::admit(const Event& event, OrderingKey key) {
  ++unwritten_.events;
  unwritten_.bytes += static_cast<std::int64_t>(size_of(event.row).count);
  if (!strict_order_) return;
  keys_.insert(key);
  ++unwritten_by_key_[key];
}

void DeferredSummary::note_removal(OrderingKey key) {
  if (strict_order_) removed_keys_.push_back(key);
}

Instant DeferredSummary::due() const {
  if (!in_use_) return Instant::max();
  if (!loaded_) return {};
  const bool soon = stored_.events > 0 && (stored_.events < kFewEvents || !refusal_of({}).empty());
  return counted_at_ + (soon ? kCensusIntervalWhenSmallOrFull : kCensusInterval);
}

void DeferredSummary::add_work(DeferredWork& work, Instant now) {
  work.in_key_order = strict_order_ || !in_use_;  // another verb must keep the order that the relay may need
  work.reload = !loaded_;
  work.census = now >= due();
  work.keys_to_ask_about = removed_keys_;
  asked_ = {.removed_keys = std::exchange(removed_keys_, {})};
  for (const auto& addition : work.additions) {
    ++asked_->added.events;
    asked_->added.bytes += static_cast<std::int64_t>(size_of(addition.event.row).count);
    if (strict_order_) asked_->added_keys.push_back(addition.key);
  }
}

void DeferredSummary::absorb(DeferredAnswer* answer, Instant now) {
  const auto asked = std::exchange(asked_, {});
  if (!asked || !in_use_) return;  // without one, the batch was begun for an earlier stream
  if (answer == nullptr) {
    removed_keys_.insert(removed_keys_.end(), asked->removed_keys.begin(), asked->removed_keys.end());
    counted_at_ = {};  // any part of it may have been done
    return;
  }
  unwritten_ = {unwritten_.events - asked->added.events, unwritten_.bytes - asked->added.bytes};
  stored_ =
      answer->census.value_or(Tally{stored_.events + answer->change.events, stored_.bytes + answer->change.bytes});
  if (answer->census) counted_at_ = now;
  if (answer->keys) keys_ = std::move(*answer->keys);
  loaded_ = true;

  for (const auto key : asked->added_keys) {
    if (--unwritten_by_key_[key] == 0) unwritten_by_key_.erase(key);
  }
  for (const auto key : answer->free_keys) {
    if (!unwritten_by_key_.contains(key)) keys_.erase(key);
  }
}

}  // namespace outbox
