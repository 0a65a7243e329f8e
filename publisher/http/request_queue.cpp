#include "publisher/http/request_queue.h"

#include <algorithm>

namespace outbox {

RequestQueue::RequestQueue(const EndpointConfig& config)
    : batch_size_(config.batch), concurrency_(config.concurrency), request_size_(config.max_request_size) {}

bool RequestQueue::has_room() const {
  // Concurrent requests need a look past the keys that are busy.
  constexpr std::size_t kRequestsAhead = 4;
  const auto requests = concurrency_ == 1 || is_wary_ ? 1 : concurrency_ * kRequestsAhead;
  // Those of one key go one after another, so this is how many round trips a stop can take.
  constexpr std::size_t kRequestsOfOneKey = 16;
  const auto crowd = waiting_by_key_.find(last_key_);
  if (crowd != waiting_by_key_.end() && crowd->second >= kRequestsOfOneKey * batch_size_.get()) return false;
  return waiting_.size() < requests * batch_size_.get() && waiting_bytes_ < requests * request_size_.count;
}

void RequestQueue::count_in(const EncodedEvent& event) {
  waiting_bytes_ += event.body.size();
  ++waiting_by_key_[event.key];
}

void RequestQueue::count_out(const EncodedEvent& event) {
  waiting_bytes_ -= event.body.size();
  if (--waiting_by_key_[event.key] == 0) waiting_by_key_.erase(event.key);
}

void RequestQueue::add(EncodedEvent event) {
  count_in(event);
  last_key_ = event.key;
  waiting_.push_back({std::move(event), ++last_place_});
}

std::optional<RequestQueue::RequestId> RequestQueue::start() {
  if (running_.size() >= (is_wary_ ? 1 : concurrency_)) return std::nullopt;
  Running request;
  const auto is_unproven = [&](const auto& other) { return other.second.events.size() > batch_size_.proven(); };
  std::size_t most = batch_size_.get();
  if (most > batch_size_.proven() && std::ranges::any_of(running_, is_unproven)) most = batch_size_.proven();
  std::size_t size = 1;  // the brackets and commas of an array take one more than there are events
  auto kept = waiting_.begin();
  auto next = waiting_.begin();
  for (; next != waiting_.end(); ++next) {
    if (busy_keys_.contains(next->event.key)) {
      std::iter_swap(kept++, next);
      continue;
    }
    most = std::min(most, next->largest_batch);
    size += next->event.body.size() + 1;
    const auto& batch = request.events;
    const bool is_full = batch.size() >= most || size > request_size_.count;
    if (!batch.empty() && (is_full || next->event.request != batch.front().request)) break;
    count_out(next->event);
    furthest_place_ = std::max(furthest_place_, next->place);
    request.events.push_back(std::move(next->event));
    request.places.push_back(next->place);
  }
  if (request.events.empty()) return std::nullopt;
  waiting_.erase(kept, next);
  if (concurrency_ > 1) {
    for (const auto& event : request.events) busy_keys_.insert(event.key);
  }
  running_.emplace(++last_request_, std::move(request));
  return last_request_;
}

RequestQueue::Running RequestQueue::end(RequestId request) {
  auto ended = std::move(running_.extract(request).mapped());
  for (const auto& event : ended.events) busy_keys_.erase(event.key);
  return ended;
}

void RequestQueue::accepted(RequestId request, std::vector<Outcome>& outcomes) {
  const auto events = end(request).events;
  for (const auto& event : events) outcomes.push_back({event.ticket});
  is_wary_ = false;
  batch_size_.accepted(events.size());
}

void RequestQueue::split(RequestId request) {
  auto [events, places] = end(request);
  for (std::size_t index = events.size(); index-- > 0;) {
    count_in(events[index]);
    waiting_.push_front({std::move(events[index]), places[index], (events.size() + 1) / 2});
  }
}

void RequestQueue::failed(RequestId request, Outcome first, std::vector<Outcome>& outcomes) {
  const auto events = end(request).events;
  const auto verdict = first.verdict;
  first.ticket = events.front().ticket;
  outcomes.push_back(std::move(first));
  for (const auto& event : std::span{events}.subspan(1)) outcomes.push_back({event.ticket, Verdict::unknown});
  give_back_after(0, outcomes);
  if (verdict == Verdict::failed && events.front().is_second_hand) return;  // as it was likely to
  is_wary_ = true;
  // Where requests are rationed, smaller ones would only need more of them.
  if (verdict != Verdict::unknown) batch_size_.halve(events.size());
}

void RequestQueue::take_back(std::vector<Outcome>& outcomes) { give_back_after(furthest_place_, outcomes); }

void RequestQueue::give_back_after(std::uint64_t place, std::vector<Outcome>& outcomes) {
  std::erase_if(waiting_, [&](const Waiting& each) {
    if (each.place <= place) return false;
    count_out(each.event);
    outcomes.push_back({each.event.ticket, Verdict::unsent});
    return true;
  });
}

}  // namespace outbox
