#include "relay/retrier.h"

#include <algorithm>
#include <utility>

namespace outbox {
namespace {

constexpr std::size_t kMostLoadedEvents = 2 * RetryPace::kLargestRound;
constexpr Bytes kMostLoadedBytes = mebibytes(4);
/// A survey also finds the events that wait for nothing any more because an operator removed what was before them.
constexpr Duration kSurveyInterval = 2s;
/// Long enough for a few pauses beside a slow consumer.
constexpr Duration kQuietBeforeRest = 500ms;

}  // namespace

bool Retrier::can_fetch() const { return loaded_events_ < kMostLoadedEvents && loaded_bytes_ < kMostLoadedBytes; }

Instant Retrier::due(bool has_deferred) const {
  if (winding_down_) return Instant::max();
  auto due = has_deferred && can_survey() ? survey_at_ : Instant::max();
  if (!can_fetch()) return due;
  if (!awaiting_fetch_.empty()) return {};
  if (!awaiting_budget_.empty()) due = std::min(due, budget_.opens());
  if (!resting_.empty()) due = std::min(due, resting_.begin()->first);
  return due;
}

void Retrier::open_lane(Route route, std::optional<Instant> rest_until) {
  if (const auto found = lanes_.find(route); found != lanes_.end()) {
    found->second.has_more = true;
  } else if (lanes_.size() >= kMostLanes) {
    missed_a_route_ = true;
  } else {
    lanes_[route];
    rest_until ? void(resting_.emplace(*rest_until, route)) : awaiting_fetch_.push_back(route);
  }
}

void Retrier::rewind(Route route, std::int64_t after_entry) {
  if (const auto found = lanes_.find(route); found != lanes_.end())
    found->second.rewind_to = std::min(found->second.rewind_to.value_or(after_entry), after_entry);
}

void Retrier::wake_lanes(Instant now) {
  for (; !resting_.empty() && resting_.begin()->first <= now; resting_.erase(resting_.begin())) {
    const auto route = resting_.begin()->second;
    (lanes_.at(route).pace.is_promising() ? awaiting_fetch_ : awaiting_budget_).push_back(route);
  }
  for (; !awaiting_budget_.empty() && budget_.opens() <= now; awaiting_budget_.pop_front()) {
    budget_.spend(now);
    lanes_.at(awaiting_budget_.front()).has_paid = true;
    awaiting_fetch_.push_back(awaiting_budget_.front());
  }
}

void Retrier::add_work(DeferredWork& work, bool has_deferred, Instant now) {
  asked_ = Asked{};
  ended_chains_.clear();
  for (const auto& addition : work.additions) asked_->added.push_back(addition.route);
  if (winding_down_) return;
  if (has_deferred && can_survey() && now >= survey_at_) {
    work.survey_from = survey_from_;
    work.survey_count = asked_->survey_count = kMostLanes - lanes_.size();
  }
  if (!can_fetch()) return;
  wake_lanes(now);
  add_fetches(work);
}

void Retrier::add_fetches(DeferredWork& work) {
  work.fetch_limit = {kMostLoadedBytes.count - loaded_bytes_.count};
  for (auto events = loaded_events_; !awaiting_fetch_.empty() && events < kMostLoadedEvents;
       awaiting_fetch_.pop_front()) {
    auto& lane = lanes_.at(awaiting_fetch_.front());
    if (const auto earlier = std::exchange(lane.rewind_to, {})) lane.after_entry = std::min(lane.after_entry, *earlier);
    work.fetches.push_back({awaiting_fetch_.front(), lane.after_entry, lane.pace.round_size()});
    asked_->fetched.push_back(awaiting_fetch_.front());
    events += lane.pace.round_size();
  }
}

void Retrier::absorb(DeferredAnswer* answer, Instant now) {
  const auto asked = std::exchange(asked_, {});
  if (!asked || winding_down_) return;  // without one, the batch was begun for an earlier stream
  if (answer == nullptr) {
    awaiting_fetch_.insert(awaiting_fetch_.begin(), asked->fetched.begin(), asked->fetched.end());
    return;
  }
  absorb_fetches(asked->fetched, *answer, now);
  // An event that has only waited for its key is still to be tried in its turn, so it needs no budget.
  for (const auto& [route, entry] : answer->promoted) {
    open_lane(route, std::nullopt);
    rewind(route, entry - 1);
  }
  for (const auto route : asked->added) open_lane(route, now + RetryPace::kFirstPause);
  if (!asked->added.empty() && !oldest_) survey_at_ = {};
  if (asked->survey_count == 0) return;

  if (progressed_at_ == Instant::max()) progressed_at_ = now;
  oldest_ = answer->oldest;
  for (const auto route : answer->surveyed) {
    open_lane(route, now);
    // A lane that never runs dry would not see the events that an operator has let out of waiting.
    const auto lane = lanes_.find(route);
    if (lane != lanes_.end() && lane->second.pace.is_promising() && !lane->second.has_passed_over) rewind(route, 0);
  }
  const bool at_end = answer->surveyed.size() < asked->survey_count;
  survey_from_ = at_end ? 0 : answer->surveyed.back() + 1;
  if (at_end && !std::exchange(missed_a_route_, false)) survey_at_ = now + kSurveyInterval;
}

void Retrier::load(DeferredAnswer& answer) {
  const auto is_taken = [&](const DeferredEvent& each) {
    return chains_.contains(each.key) || ended_chains_.contains(each.key);
  };
  for (auto* events : {&answer.fetched, &answer.followers}) {
    std::erase_if(*events, is_taken);
    loaded_events_ += events->size();
    for (const auto& each : *events) loaded_bytes_.count += size_of(each.event.row).count;
  }
  for (auto& fetched : answer.fetched) lanes_.at(fetched.route).unsent.push_back(std::move(fetched));
  std::ranges::reverse(answer.followers);
  for (auto& follower : answer.followers) chains_[follower.key].push_back(std::move(follower));
}

void Retrier::unload(const DeferredEvent& deferred) {
  --loaded_events_;
  loaded_bytes_.count -= size_of(deferred.event.row).count;
}

void Retrier::absorb_fetches(const std::vector<Route>& routes, DeferredAnswer& answer, Instant now) {
  // Starting from the oldest again finds those that were passed over, or stopped waiting meanwhile.
  for (const auto route : routes) lanes_.at(route).has_more = lanes_.at(route).after_entry > 0;
  load(answer);
  const std::set<Route> unfinished{answer.unfinished.begin(), answer.unfinished.end()};
  for (const auto route : routes) {
    auto& lane = lanes_.at(route);
    lane.has_more = lane.has_more || unfinished.contains(route);
    if (!lane.unsent.empty()) {
      lane.last_entry = lane.unsent.back().event.set_aside->entry;
      std::ranges::reverse(lane.unsent);
      sendable_.push_back(route);
    } else if (unfinished.contains(route)) {
      awaiting_fetch_.push_back(route);
    } else if (lane.has_more) {
      lane.after_entry = 0;
      // A whole pass over the invalid events counts as one refusal.
      const auto pause = std::exchange(lane.has_passed_over, false) ? lane.pace.after_round(0, 1) : std::nullopt;
      pause ? void(resting_.emplace(now + *pause, route)) : awaiting_fetch_.push_back(route);
    } else {
      if (lane.has_paid) budget_.was_harmless();
      lanes_.erase(route);
    }
  }
}

bool Retrier::must_go_alone() const { return sent_alone_ || (has_next() && lanes_.at(sendable_.front()).is_suspect); }

std::pair<Ticket, const Event&> Retrier::take() {
  const auto route = sendable_.front();
  sendable_.pop_front();
  auto& lane = lanes_.at(route);
  // An entry keeps its ticket, so that the sink can tell that the same message fails again.
  const auto ticket = first_ticket_ + static_cast<Ticket>(lane.unsent.back().event.set_aside->entry);
  const auto& sent = in_flight_[ticket] = std::move(lane.unsent.back());
  lane.unsent.pop_back();
  ++lane.in_flight;
  if (lane.is_suspect) sent_alone_ = ticket;
  if (!lane.unsent.empty()) sendable_.push_back(route);
  return {ticket, sent.event};
}

const DeferredEvent* Retrier::find(Ticket ticket) const {
  const auto found = in_flight_.find(ticket);
  return found == in_flight_.end() ? nullptr : &found->second;
}

void Retrier::landed(Ticket ticket, Verdict verdict, bool is_done, Instant now) {
  const auto sent = std::move(in_flight_.extract(ticket).mapped());
  auto& lane = lanes_.at(sent.route);
  --lane.in_flight;
  unload(sent);
  if (sent_alone_ == ticket) sent_alone_.reset();

  if (std::exchange(lane.has_paid, false)) {
    const bool reached_no_queue = verdict == Verdict::unroutable || verdict == Verdict::invalid ||
                                  verdict == Verdict::unknown || verdict == Verdict::unsent;
    if (is_done) budget_.succeeded();
    if (!is_done && reached_no_queue && !lane.is_suspect) budget_.was_harmless();
  }
  if (is_done) {
    ++lane.confirmed;
    lane.is_suspect = false;
    progressed_at_ = now;
    continue_chain(sent, lane);
  } else if (verdict == Verdict::invalid) {  // it was not sent, so it says nothing about the route
    lane.has_passed_over = lane.has_more = true;
    end_chain(sent.key);
  } else {
    end_chain(sent.key);
    ++lane.refused;
    lane.is_suspect = lane.is_suspect || verdict == Verdict::suspect;
    // One bad message must not keep the rest of its route waiting.
    const bool is_to_blame = verdict == Verdict::rejected || verdict == Verdict::harmful;
    if (is_to_blame && lane.refused == 1 && lane.confirmed == 0) lane.after_entry = sent.event.set_aside->entry;
    if (!lane.unsent.empty()) std::erase(sendable_, sent.route);
    drop_unsent(lane);
  }
  if (lane.in_flight == 0 && lane.unsent.empty() && !winding_down_) end_round(sent.route, lane, now);
}

void Retrier::continue_chain(const DeferredEvent& done, Lane& lane) {
  const auto chain = chains_.find(done.key);
  if (chain == chains_.end()) return;
  if (chain->second.empty() || lane.refused > 0 || winding_down_) return end_chain(done.key);
  if (lane.unsent.empty()) sendable_.push_back(done.route);
  lane.unsent.push_back(std::move(chain->second.back()));
  lane.unsent.back().route = done.route;
  chain->second.pop_back();
}

void Retrier::end_chain(OrderingKey key) {
  const auto chain = chains_.extract(key);
  if (chain.empty()) return;
  for (const auto& follower : chain.mapped()) unload(follower);
  ended_chains_.insert(key);
}

void Retrier::drop_unsent(Lane& lane) {
  for (const auto& unsent : std::exchange(lane.unsent, {})) {
    unload(unsent);
    end_chain(unsent.key);
  }
}

void Retrier::end_round(Route route, Lane& lane, Instant now) {
  lane.unsent = std::vector<DeferredEvent>{};  // gives its memory back
  const auto refused = std::exchange(lane.refused, 0);
  const auto pause = lane.pace.after_round(std::exchange(lane.confirmed, 0), refused);
  if (refused == 0) lane.after_entry = lane.last_entry;

  const bool others_wait = !can_survey() && (missed_a_route_ || survey_from_ != 0);
  if (refused == 0 && !lane.has_more) {
    lanes_.erase(route);
  } else if (others_wait && !lane.pace.is_promising()) {
    lanes_.erase(route);
    missed_a_route_ = true;
  } else if (pause) {
    resting_.emplace(now + *pause, route);
  } else {
    awaiting_fetch_.push_back(route);
  }
  if (missed_a_route_) survey_at_ = std::min(survey_at_, now);
}

void Retrier::wind_down() {
  winding_down_ = true;
  for (const auto route : std::exchange(sendable_, {})) drop_unsent(lanes_.at(route));
}

Instant Retrier::comes_to_rest() const {
  const bool busy = loaded_events_ > 0 || !awaiting_fetch_.empty() || (asked_ && !asked_->fetched.empty());
  return busy || progressed_at_ == Instant::max() ? Instant::max() : progressed_at_ + kQuietBeforeRest;
}

}  // namespace outbox
