#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "publisher/http/batch_size.h"
#include "publisher/http/encoded_event.h"

namespace outbox {

/// Decides which events go in which request. It does no I/O.
///
/// Events leave in the order in which they came, except that one waits while an earlier event of its key is in another
/// request. With one request at a time, that is plain commit order.
class RequestQueue {
 public:
  using RequestId = std::uint64_t;

  explicit RequestQueue(const EndpointConfig& config);

  /// It holds little more than the next requests need, since what it holds is still sent after a stop has begun.
  [[nodiscard]] bool has_room() const;
  void add(EncodedEvent event);

  /// The next request, if one may start. Nothing waits for a batch to fill.
  [[nodiscard]] std::optional<RequestId> start();
  [[nodiscard]] std::span<const EncodedEvent> events_of(RequestId request) const { return running_.at(request).events; }

  /// For a request that has failed, before it is ended: its size may be the cause.
  void doubt_size(RequestId request) { batch_size_.doubt(events_of(request).size()); }

  // One of these three ends each request.

  void accepted(RequestId request, std::vector<Outcome>& outcomes);
  /// Its events go again, in two halves, before any later event of their keys.
  void split(RequestId request);
  /// Its first event gets that outcome. The others, and all that wait, are given back, so that none can overtake it.
  void failed(RequestId request, Outcome first, std::vector<Outcome>& outcomes);

  /// Gives back the events that wait, unless a later one has left already: that one would come twice after a stop.
  void take_back(std::vector<Outcome>& outcomes);

 private:
  struct Waiting {
    EncodedEvent event;
    std::uint64_t place;                   ///< In the order of arrival.
    std::size_t largest_batch = SIZE_MAX;  ///< That it may be part of.
  };

  struct Running {
    std::vector<EncodedEvent> events;
    std::vector<std::uint64_t> places;
  };

  void count_in(const EncodedEvent& event);
  void count_out(const EncodedEvent& event);
  Running end(RequestId request);
  void give_back_after(std::uint64_t place, std::vector<Outcome>& outcomes);

  BatchSize batch_size_;
  std::size_t concurrency_;
  Bytes request_size_;
  std::deque<Waiting> waiting_;
  std::size_t waiting_bytes_ = 0;
  std::unordered_map<std::uint64_t, std::size_t> waiting_by_key_;
  std::uint64_t last_key_ = 0;  ///< Of the last event that came.
  std::map<RequestId, Running> running_;
  std::unordered_set<std::uint64_t> busy_keys_;
  std::uint64_t last_place_ = 0;
  std::uint64_t furthest_place_ = 0;  ///< Of the events that have left.
  RequestId last_request_ = 0;
  // After a failure, requests go one at a time and are smaller. So a struggling endpoint is not flooded, and an event
  // that makes it fail is soon alone.
  bool is_wary_ = false;
};

}  // namespace outbox
