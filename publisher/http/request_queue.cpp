#include "publisher/http/request_queue.h"

#include <algorithm>

namespace outbox {

RequestQueue::RequestQueue(const EndpointConfig& config)
    : batch_(config.batch),
      concurrency_(config.concurrency),
      request_size_(config.max_request_size),
      batch_now_(batch_) {}

bool RequestQueue::has_room() const {
  // Concurrent requests need a look past the keys that are busy.
  constexpr std::size_t kRequestsAhead = 4;
  const auto requests = concurrency_ == 1 || is_wary_ ? 1 : concurrency_ * kRequestsAhead;
  // Those of one key go one after another, so this is how many round trips a stop can take.
  constexpr std::size_t kRequestsOfOneKey = 16;
  const auto crowd = waiting_by_key_.find(last_key_);
  if (crowd != waiting_by_key_.end() && crowd->second >= kRequestsOfOneKey * batch_now_) return false;
  return waiting_.size() < requests * batch_now_ && waiting_bytes_ < requests * request_size_.count;
}

void RequestQueue::count_in(const Parcel& parcel) {
  waiting_bytes_ += parcel.body.size();
  ++waiting_by_key_[parcel.key];
}

void RequestQueue::count_out(const Parcel& parcel) {
  waiting_bytes_ -= parcel.body.size();
  if (--waiting_by_key_[parcel.key] == 0) waiting_by_key_.erase(parcel.key);
}

void RequestQueue::add(Parcel parcel) {
  count_in(parcel);
  last_key_ = parcel.key;
  waiting_.push_back({std::move(parcel), ++last_place_, batch_});
}

std::optional<RequestQueue::RequestId> RequestQueue::start() {
  if (running_.size() >= (is_wary_ ? 1 : concurrency_)) return std::nullopt;
  Running request;
  std::size_t most = batch_now_;
  std::size_t size = 1;  // the brackets and commas of an array take one more than there are events
  auto kept = waiting_.begin();
  auto next = waiting_.begin();
  for (; next != waiting_.end(); ++next) {
    if (busy_keys_.contains(next->parcel.key)) {
      std::iter_swap(kept++, next);
      continue;
    }
    most = std::min(most, next->largest_batch);
    size += next->parcel.body.size() + 1;
    if (!request.parcels.empty() && (request.parcels.size() >= most || size > request_size_.count)) break;
    count_out(next->parcel);
    furthest_place_ = std::max(furthest_place_, next->place);
    request.parcels.push_back(std::move(next->parcel));
    request.places.push_back(next->place);
  }
  if (request.parcels.empty()) return std::nullopt;
  waiting_.erase(kept, next);
  if (concurrency_ > 1) {
    for (const auto& parcel : request.parcels) busy_keys_.insert(parcel.key);
  }
  running_.emplace(++last_request_, std::move(request));
  return last_request_;
}

RequestQueue::Running RequestQueue::end(RequestId request) {
  auto ended = std::move(running_.extract(request).mapped());
  for (const auto& parcel : ended.parcels) busy_keys_.erase(parcel.key);
  return ended;
}

void RequestQueue::accepted(RequestId request, std::vector<Outcome>& outcomes) {
  for (const auto& parcel : end(request).parcels) outcomes.push_back({parcel.ticket});
  is_wary_ = false;
  batch_now_ = std::min(batch_now_ * 2, batch_);
}

void RequestQueue::split(RequestId request) {
  auto [parcels, places] = end(request);
  for (std::size_t index = parcels.size(); index-- > 0;) {
    count_in(parcels[index]);
    waiting_.push_front({std::move(parcels[index]), places[index], (parcels.size() + 1) / 2});
  }
}

void RequestQueue::failed(RequestId request, Verdict verdict, const std::string& reason,
                          std::vector<Outcome>& outcomes) {
  const auto parcels = end(request).parcels;
  outcomes.push_back({parcels.front().ticket, verdict, reason});
  for (const auto& parcel : std::span{parcels}.subspan(1)) outcomes.push_back({parcel.ticket, Verdict::unknown});
  give_back_after(0, outcomes);
  is_wary_ = true;
  batch_now_ = (parcels.size() + 1) / 2;
}

void RequestQueue::take_back(std::vector<Outcome>& outcomes) { give_back_after(furthest_place_, outcomes); }

void RequestQueue::give_back_after(std::uint64_t place, std::vector<Outcome>& outcomes) {
  std::erase_if(waiting_, [&](const Waiting& each) {
    if (each.place <= place) return false;
    count_out(each.parcel);
    outcomes.push_back({each.parcel.ticket, Verdict::unsent});
    return true;
  });
}

}  // namespace outbox
