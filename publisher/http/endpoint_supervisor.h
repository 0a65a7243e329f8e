#pragma once

#include <set>
#include <string>
#include <vector>

#include "base/backoff.h"
#include "publisher/http/answers.h"
#include "publisher/http/request_queue.h"
#include "telemetry/log.h"

namespace outbox {

/// Every decision that follows an endpoint's answer: who is to blame, and when the next request may go. It touches no
/// server and takes the time as an argument.
///
///     unreached ─► connecting ─► posting
///         ▲            │            │
///         └────────────┴────────────┘  the endpoint cannot be reached
class EndpointSupervisor {
 public:
  static constexpr Duration kLongestRetryAfter = 5min;
  /// More in a row say more about the endpoint or the settings than about the events.
  static constexpr std::size_t kMostRejectedInARow = 10;

  explicit EndpointSupervisor(const EndpointConfig& config, std::uint32_t jitter_seed = fresh_seed())
      : endpoint_(config.origin), accepted_statuses_(config.accepted_statuses), backoff_(100ms, 5s, jitter_seed) {}

  /// Whether to try a connection now, with no request. It counts as being tried from then on.
  [[nodiscard]] bool should_connect(Instant now);
  /// Throws Error if the relay has to stop.
  void connected(const HttpResponse& response, Instant now);

  [[nodiscard]] bool may_post(Instant now) const { return state_ == State::posting && now >= rests_until_; }
  /// Ends the request in `queue`. Throws Error if the relay has to stop.
  void answered(const HttpResponse& response, Instant now, RequestQueue& queue, std::vector<Outcome>& outcomes);

  /// Whether to give up the open connections, which may lead to the one server that is unwell. Ask when no request is
  /// running. It counts as done from then on.
  [[nodiscard]] bool should_renew_connections(Instant now);

  /// No event waits for the endpoint any more, so nothing would show that it has recovered.
  void forget_overload();

  void watch(Wait& wait, Instant now) const;
  [[nodiscard]] bool is_reached() const { return state_ == State::posting; }
  [[nodiscard]] std::string stall_cause() const;

 private:
  enum class State { unreached, connecting, posting };

  void lose_touch(const Error& error, Instant now);
  void rest(Duration length, Instant now);
  [[nodiscard]] Outcome judge(Answer answer, const HttpResponse& response, std::span<const EncodedEvent> events,
                              Instant now);
  [[nodiscard]] Outcome judge_rejection(const EncodedEvent& event, const Error& error);
  [[nodiscard]] Verdict judge_overload(const HttpResponse& response, std::span<const EncodedEvent> events,
                                       const Error& error, Instant now);

  HttpOrigin endpoint_;
  std::set<int> accepted_statuses_;
  std::set<int> announced_statuses_;
  Backoff backoff_;
  State state_ = State::unreached;
  bool has_connected_ = false;
  Phase phase_ = Phase::never_connected;  ///< With TLS 1.3, only an answer shows that our certificate was accepted.
  Instant rests_until_;
  std::vector<Ticket> rejected_;  ///< Since the last event was accepted.
  int overloads_ = 0;             ///< The same. Concurrent ones count once.
  int failures_ = 0;  ///< Since the connections were renewed. Successes may have come over other connections.
  Instant renews_from_;
  log::Trouble trouble_;
};

}  // namespace outbox
