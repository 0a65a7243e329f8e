#include "publisher/http/endpoint_supervisor.h"

#include <algorithm>
#include <utility>

namespace outbox {
namespace {

RowsShare share_of(const EncodedEvent& event) {
  if (event.request != Message::Request{}) return RowsShare::templates;
  return event.headers.empty() ? RowsShare::none : RowsShare::attributes;
}

}  // namespace

bool EndpointSupervisor::should_connect(Instant now) {
  if (state_ != State::unreached || now < rests_until_) return false;
  state_ = State::connecting;
  return true;
}

void EndpointSupervisor::connected(const HttpResponse& response, Instant now) {
  state_ = State::posting;
  if (response.reach != HttpResponse::Reach::connected) return lose_touch(explain(response, endpoint_), now);
  if (trouble_.clear() || !has_connected_) log::info("connected to {}", describe_way(response, endpoint_));
  has_connected_ = true;
}

void EndpointSupervisor::lose_touch(const Error& error, Instant now) {
  if (reaction_to(error.fault(), phase_) == Reaction::stop) throw Error{error};
  if (state_ != State::posting) return;  // a concurrent request has met the same
  state_ = State::unreached;
  rest(backoff_.next(), now);
  trouble_.report(error.what());
}

void EndpointSupervisor::rest(Duration length, Instant now) { rests_until_ = std::max(rests_until_, now + length); }

void EndpointSupervisor::answered(const HttpResponse& response, Instant now, RequestQueue& queue,
                                  std::vector<Outcome>& outcomes) {
  const auto events = queue.events_of(response.id);
  const auto answer = answer_of(response, share_of(events.front()));
  if (response.status != 0) phase_ = Phase::has_connected;
  // A concurrent request may end well just after the endpoint has asked for a rest.
  if (answer != Answer::unreachable && answer != Answer::overloaded && may_post(now) && trouble_.clear())
    log::info("the endpoint answers again");
  if (answer == Answer::accepted || accepted_statuses_.contains(response.status)) {
    // A 4xx may be meant for one event of a batch, such as the one that it has already.
    if (response.status >= 400 && events.size() > 1) return queue.split(response.id);
    if (answer != Answer::accepted && announced_statuses_.insert(response.status).second)
      log::info("the endpoint has answered with status {}, which counts as delivered (--http-accept)", response.status);
    backoff_.reset();
    rejected_.clear();
    overloads_ = 0;
    queue.accepted(response.id, outcomes);
    return;
  }

  if (answer != Answer::bad_request) ++failures_;
  const bool is_server_error = answer == Answer::failed && response.status != 0;
  const auto asked_rest = answer == Answer::bad_request ? 0s : std::min(response.retry_after, kLongestRetryAfter);
  if (events.size() > 1 && (answer == Answer::bad_request || answer == Answer::refused || is_server_error)) {
    queue.doubt_size(response.id);
    queue.split(response.id);
  } else {
    auto first = judge(answer, response, events, now);
    if (events.size() == 1 || (first.verdict == Verdict::unanswered && asked_rest == 0s)) queue.doubt_size(response.id);
    queue.failed(response.id, std::move(first), outcomes);
  }
  rest(asked_rest, now);
}

// The pipeline backs off for a message that it holds. For the other verdicts that is done here.
Outcome EndpointSupervisor::judge(Answer answer, const HttpResponse& response, std::span<const EncodedEvent> events,
                                  Instant now) {
  const auto error = explain(response, endpoint_);
  Outcome outcome{.verdict = Verdict::denied, .reason = error.what()};
  if (answer == Answer::unreachable) {
    lose_touch(error, now);
    outcome.verdict = Verdict::unknown;
  } else if (answer == Answer::overloaded) {
    outcome.verdict = judge_overload(response, events, error, now);
  } else if (answer == Answer::failed || answer == Answer::refused) {
    outcome.verdict = response.status == 0 ? Verdict::unanswered : Verdict::failed;
  } else if (answer == Answer::bad_request) {
    outcome = judge_rejection(events.front(), error);
  }
  outcome.is_lasting = is_lasting(answer);
  return outcome;
}

// One that lasts is a hold: the event is named and can be parked, since it may be the cause, and a stop does not wait.
Verdict EndpointSupervisor::judge_overload(const HttpResponse& response, std::span<const EncodedEvent> events,
                                           const Error& error, Instant now) {
  constexpr int kMostPassingOverloads = 3;
  constexpr Duration kLongestPassingRest = 2s;
  // A gateway may answer so for one tenant. The pipeline finds that out, and sets the pace from here on.
  const bool may_be_its_own = response.status == 503 && response.retry_after == 0s && events.size() == 1;
  if (may_be_its_own && (overloads_ >= kMostPassingOverloads || events.front().is_second_hand)) {
    forget_overload();
    return Verdict::failed;
  }
  if (may_post(now)) {
    ++overloads_;
    rest(backoff_.next(), now);
  }
  if (overloads_ > kMostPassingOverloads || response.retry_after > kLongestPassingRest) {
    forget_overload();
    return Verdict::unanswered;
  }
  if (state_ == State::posting) trouble_.report(error.what());
  return Verdict::unknown;
}

// Parked events are expected to fail in a row, and those behind them must still get their turn.
Outcome EndpointSupervisor::judge_rejection(const EncodedEvent& event, const Error& error) {
  const auto ticket = event.ticket;
  if (!event.is_second_hand && std::ranges::count(rejected_, ticket) == 0) {
    if (rejected_.size() == kMostRejectedInARow) {
      return {ticket, Verdict::denied,
              fmt::format("{}, as it did for the {} events before; check that it takes this --format and --http-batch, "
                          "and then retry those that were parked",
                          error.cause(), kMostRejectedInARow)};
    }
    rejected_.push_back(ticket);
  }
  return {ticket, Verdict::rejected, fmt::format("it is invalid: {}", error.what())};
}

// An endpoint may well refuse many events on a good connection, and each new one costs a handshake.
bool EndpointSupervisor::should_renew_connections(Instant now) {
  constexpr int kFailuresOfABadConnection = 2;
  constexpr Duration kShortestLife = 1s;
  if (failures_ < kFailuresOfABadConnection || now < renews_from_) return false;
  failures_ = 0;
  renews_from_ = now + kShortestLife;
  return true;
}

void EndpointSupervisor::forget_overload() {
  if (state_ == State::posting) trouble_.clear();
}

void EndpointSupervisor::watch(Wait& wait, Instant now) const {
  if (state_ == State::unreached || now < rests_until_) wait.until(rests_until_);
}

std::string EndpointSupervisor::stall_cause() const {
  return trouble_.reason().empty() && !has_connected_ ? "connecting to the endpoint" : trouble_.reason();
}

}  // namespace outbox
