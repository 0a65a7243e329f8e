#include "relay/retry_queue.h"

#include <vector>

namespace outbox {
namespace {

std::uint64_t mark_of(OrderingKey key, std::optional<Route> route) {
  return route ? stable_hash(std::to_string(*route), key) : key;
}

}  // namespace

bool RetryQueue::add(Item item) {
  const auto key = item.ref().key;
  if (key && (left_behind_.contains(*key) || left_behind_.contains(mark_of(*key, item.ref().route)))) return false;
  const auto ticket = next_ticket_++;
  (key && by_key_.contains(*key) && !sink_keeps_order_ ? behind_ : ready_).insert(ticket);
  if (key) by_key_[*key].insert(ticket);
  if (item.lane) by_lane_[*item.lane].insert(ticket);
  bytes_.count += size_of(item.event.row).count;
  items_.emplace(ticket, std::move(item));
  return true;
}

bool RetryQueue::goes_alone(const Item& item) const {
  return item.is_suspect || closing_routes_.contains(item.ref().route);
}

bool RetryQueue::must_go_alone() const { return sent_alone_ || (has_next() && goes_alone(items_.at(*ready_.begin()))); }

std::pair<Ticket, const Event&> RetryQueue::take(Instant now) {
  const auto ticket = ready_.extract(ready_.begin()).value();
  auto& item = items_.at(ticket);
  item.is_in_flight = true;
  item.sent_at = now;
  ++item.attempts;
  ++in_flight_;
  if (goes_alone(item)) sent_alone_ = ticket;
  return {ticket, item.event};
}

const RetryQueue::Item* RetryQueue::find(Ticket ticket) const {
  const auto found = items_.find(ticket);
  return found != items_.end() && found->second.is_in_flight ? &found->second : nullptr;
}

std::size_t RetryQueue::landed(Ticket ticket, Verdict verdict, Result result) {
  auto& item = items_.at(ticket);
  item.is_in_flight = false;
  --in_flight_;
  if (sent_alone_ == ticket) sent_alone_.reset();
  const auto route = item.ref().route;
  if (result == Result::again && !item.is_cancelled) {
    item.is_suspect = item.is_suspect || verdict == Verdict::suspect;
    ready_.insert(ticket);
    return 0;
  }
  std::size_t left = 0;
  // An offer that is taken has made room for the entries behind it, which come before the next item.
  if (result != Result::again && (result != Result::done || item.is_offer))
    left = leave_behind(ticket, result == Result::unwanted ? std::optional{route} : std::nullopt);
  drop(ticket);
  return left;
}

std::size_t RetryQueue::leave_behind(Ticket ticket, std::optional<Route> only_route) {
  const auto& item = items_.at(ticket);
  const auto key = item.ref().key;
  if (!key) return 0;
  if (!item.lane) left_behind_.insert(mark_of(*key, only_route));
  const auto& line = by_key_.at(*key);
  std::vector<Ticket> later{line.upper_bound(ticket), line.end()};
  std::erase_if(later, [&](Ticket each) { return only_route && items_.at(each).ref().route != only_route; });
  for (const auto each : later) drop(each);
  return later.size();
}

// One that is in flight is dropped if it is given back.
void RetryQueue::drop(Ticket ticket) {
  auto& item = items_.at(ticket);
  item.is_cancelled = true;
  if (item.is_in_flight) return;
  ready_.erase(ticket);
  behind_.erase(ticket);
  if (const auto key = item.ref().key) {
    auto& line = by_key_.at(*key);
    line.erase(ticket);
    if (line.empty()) {
      by_key_.erase(*key);
      if (item.lane) ended_.insert(*key);
    } else if (behind_.erase(*line.begin()) > 0) {
      ready_.insert(*line.begin());
    }
  }
  if (item.lane && by_lane_.at(*item.lane).erase(ticket) > 0 && by_lane_.at(*item.lane).empty())
    by_lane_.erase(*item.lane);
  bytes_.count -= size_of(item.event.row).count;
  items_.erase(ticket);
}

void RetryQueue::cancel(Lane lane) {
  if (!has(lane)) return;
  const auto tickets = by_lane_.at(lane);
  for (const auto ticket : tickets) drop(ticket);
}

void RetryQueue::cancel_all() {
  for (auto item = items_.begin(); item != items_.end();) drop(item++->first);
}

void RetryQueue::restart() {
  const auto next_ticket = next_ticket_;
  *this = RetryQueue{sink_keeps_order_, lets_keys_pass_};
  next_ticket_ = next_ticket;
}

}  // namespace outbox
