#include "relay/retrier.h"

#include <algorithm>
#include <utility>

namespace outbox {
namespace {

constexpr std::size_t kMostLoadedEvents = 2 * RetryPace::kLargestRound;
constexpr Bytes kMostLoadedBytes = mebibytes(4);
/// Followers go one by one and stop at a refusal, so reading many costs the queues nothing.
constexpr std::size_t kFewestFollowers = 256;
/// A survey also finds the events that wait for nothing any more because an operator removed what was before them.
constexpr Duration kSurveyInterval = 2s;
/// Long enough for a few pauses beside a slow consumer.
constexpr Duration kQuietBeforeRest = 500ms;

}  // namespace

bool Retrier::can_fetch() const { return queue_->size() < kMostLoadedEvents && queue_->bytes() < kMostLoadedBytes; }

Instant Retrier::due(bool has_deferred) const {
  if (winding_down_) return Instant::max();
  auto due = has_deferred && can_survey() ? survey_at_ : Instant::max();
  if (!can_fetch()) return due;
  if (!awaiting_fetch_.empty()) return {};
  if (!awaiting_budget_.empty()) due = std::min(due, budget_.opens());
  if (!resting_.empty()) due = std::min(due, resting_.begin()->first);
  return due;
}

void Retrier::open_lane(Lane lane, std::optional<Instant> rest_until) {
  if (const auto found = lanes_.find(lane); found != lanes_.end()) {
    found->second.has_more = true;
  } else if (lanes_.size() >= kMostLanes) {
    missed_a_lane_ = true;
  } else {
    lanes_[lane].is_doubtful = rest_until.has_value();
    rest_until ? rest(lane, *rest_until) : awaiting_fetch_.push_back(lane);
  }
}

void Retrier::rest(Lane lane, Instant until) {
  lanes_.at(lane).rests_until = until;
  resting_.emplace(until, lane);
}

void Retrier::rewind(Lane lane, std::int64_t after_entry) {
  if (const auto found = lanes_.find(lane); found != lanes_.end())
    found->second.rewind_to = std::min(found->second.rewind_to.value_or(after_entry), after_entry);
}

// A new event may be waiting for this, so neither the budget nor the number of lanes can stand in the way.
void Retrier::hurry(Lane lane) {
  const auto [found, is_new] = lanes_.try_emplace(lane, State{.is_doubtful = true});
  auto& state = found->second;
  if (!is_new && !state.rests_until && !state.awaits_budget) return;
  if (const auto until = std::exchange(state.rests_until, {})) resting_.erase({*until, lane});
  if (std::exchange(state.awaits_budget, false)) std::erase(awaiting_budget_, lane);
  awaiting_fetch_.push_front(lane);
}

void Retrier::wake_lanes(Instant now) {
  for (; !resting_.empty() && resting_.begin()->first <= now; resting_.erase(resting_.begin())) {
    const auto lane = resting_.begin()->second;
    auto& state = lanes_.at(lane);
    state.rests_until.reset();
    state.awaits_budget = !state.pace.is_promising();
    (state.awaits_budget ? awaiting_budget_ : awaiting_fetch_).push_back(lane);
  }
  for (; !awaiting_budget_.empty() && budget_.opens() <= now; awaiting_budget_.pop_front()) {
    budget_.spend(now);
    auto& state = lanes_.at(awaiting_budget_.front());
    state.awaits_budget = false;
    state.has_paid = true;
    awaiting_fetch_.push_back(awaiting_budget_.front());
  }
}

void Retrier::add_work(SetAsideWork& work, bool has_deferred, Instant now) {
  asked_ = Asked{};
  queue_->forget_ended();
  const auto note_refusal = [&](Route route, Placement placement) {
    if (placement.kind == SetAsideKind::deferred) asked_->refused.push_back(lane_of(route, placement.is_unwanted));
  };
  for (const auto& addition : work.additions) {
    if (addition.was_refused) note_refusal(addition.route, addition.placement);
  }
  for (const auto& revision : work.revisions) note_refusal(revision.was.route, revision.placement);
  if (winding_down_) return;
  if (has_deferred && can_survey() && now >= survey_at_) {
    work.survey_from = survey_from_;
    work.survey_count = asked_->survey_count = kMostLanes - lanes_.size();
  }
  if (!can_fetch()) return;
  wake_lanes(now);
  add_fetches(work);
}

void Retrier::add_fetches(SetAsideWork& work) {
  work.fetch_limit = {kMostLoadedBytes.count - queue_->bytes().count};
  const auto share = std::min(kFewestFollowers, kMostLoadedEvents / std::max<std::size_t>(awaiting_fetch_.size(), 1));
  for (auto events = queue_->size(); !awaiting_fetch_.empty() && events < kMostLoadedEvents;
       awaiting_fetch_.pop_front()) {
    const auto lane = awaiting_fetch_.front();
    auto& state = lanes_.at(lane);
    if (const auto earlier = std::exchange(state.rewind_to, {}))
      state.after_entry = std::min(state.after_entry, *earlier);
    const auto heads = state.pace.round_size();
    const auto followers = state.is_doubtful ? 0 : std::max(heads, share);
    work.fetches.push_back({lane, state.after_entry, heads, followers});
    asked_->fetched.push_back(lane);
    events += heads + followers;
  }
}

std::vector<Lane> Retrier::absorb(SetAsideAnswer* answer, Instant now) {
  const auto asked = std::exchange(asked_, {});
  if (!asked || winding_down_) return {};  // without one, the batch was begun for an earlier stream
  if (answer == nullptr) {
    awaiting_fetch_.insert(awaiting_fetch_.begin(), asked->fetched.begin(), asked->fetched.end());
    return {};
  }
  auto emptied = absorb_fetches(asked->fetched, *answer, now);
  for (const auto lane : asked->refused) open_lane(lane, now + RetryPace::kFirstPause);
  // Any other head has only waited, and is still to be tried in its turn. So it needs no budget.
  for (const auto& head : answer->heads) {
    if (head.placement.kind != SetAsideKind::deferred) continue;
    open_lane(lane_of(head), std::nullopt);
    rewind(lane_of(head), head.entry - 1);
  }
  if (asked->survey_count > 0) absorb_survey(answer->surveyed, asked->survey_count, now);
  return emptied;
}

void Retrier::absorb_survey(const std::vector<Lane>& lanes, std::size_t asked_for, Instant now) {
  if (progressed_at_ == Instant::max()) progressed_at_ = now;
  for (const auto lane : lanes) {
    open_lane(lane, now);
    // A lane that never runs dry would not see the events that an operator has let out of waiting.
    const auto found = lanes_.find(lane);
    if (found != lanes_.end() && found->second.pace.is_promising() && !found->second.has_passed_over) rewind(lane, 0);
  }
  const bool at_end = lanes.size() < asked_for;
  survey_from_ = at_end ? 0 : lanes.back() + 1;
  if (at_end && !std::exchange(missed_a_lane_, false)) survey_at_ = now + kSurveyInterval;
}

void Retrier::load(Chain& chain) {
  const auto lane = lane_of(chain.head);
  auto& state = lanes_.at(lane);
  state.last_entry = chain.head.entry;
  if (chain.events.empty() || (chain.head.key && queue_->has_had(*chain.head.key))) {
    state.has_passed_over = state.has_more = true;  // another lane is at work on its key
    return;
  }
  std::vector<Route> parked_routes;
  for (auto& event : chain.events) {
    const auto ref = *event.set_aside;
    if (ref.placement == Placement{SetAsideKind::parked}) return;
    if (ref.placement.kind == SetAsideKind::parked) parked_routes.push_back(ref.route);
    if (std::ranges::count(parked_routes, ref.route) == 0)
      queue_->add({std::move(event), lane, ref.entry < chain.head.entry});
  }
}

std::vector<Lane> Retrier::absorb_fetches(const std::vector<Lane>& lanes, SetAsideAnswer& answer, Instant now) {
  for (const auto lane : lanes) {
    auto& state = lanes_.at(lane);
    // Starting from the oldest again finds those that were passed over, or stopped waiting meanwhile.
    state.has_more = state.after_entry > 0;
    state.last_entry = state.after_entry;
  }
  for (auto& chain : answer.chains) load(chain);
  const std::set<Lane> unfinished{answer.unfinished.begin(), answer.unfinished.end()};
  std::vector<Lane> emptied;
  for (const auto lane : lanes) {
    auto& state = lanes_.at(lane);
    state.has_more = state.has_more || unfinished.contains(lane);
    if (queue_->has(lane)) continue;
    if (unfinished.contains(lane)) {
      state.after_entry = state.last_entry;
      awaiting_fetch_.push_back(lane);
    } else if (state.has_more) {
      state.after_entry = 0;
      // A whole pass over the events that cannot go counts as one refusal.
      const auto pause = std::exchange(state.has_passed_over, false) ? state.pace.after_round(0, 1) : std::nullopt;
      pause ? rest(lane, now + *pause) : awaiting_fetch_.push_back(lane);
    } else {
      if (state.has_paid) budget_.was_harmless();
      lanes_.erase(lane);
      emptied.push_back(lane);
    }
  }
  return emptied;
}

void Retrier::settle_payment(State& state, const Landing& landing) {
  const auto verdict = landing.verdict;
  if ((landing.is_offer && verdict == Verdict::unroutable) || !std::exchange(state.has_paid, false)) return;
  if (landing.has_moved && verdict != Verdict::route_refused) return budget_.succeeded();
  if (verdict == Verdict::unroutable || verdict == Verdict::invalid) budget_.was_harmless();
}

void Retrier::landed(const Landing& landing, Instant now) {
  if (winding_down_) return;
  const auto lane = landing.fetched_for;
  const auto verdict = landing.verdict;
  auto& state = lanes_.at(lane);
  settle_payment(state, landing);
  // A follower of another lane says nothing about this one, and neither does an offer that is still unwanted.
  const bool concerns_lane = lane_of(landing.ref) == lane || (landing.is_offer && verdict != Verdict::unroutable);
  if (landing.has_moved && verdict != Verdict::route_refused) {
    ++state.moved;
    state.has_more = state.has_more || landing.is_offer;
    progressed_at_ = now;
  } else if (concerns_lane && verdict == Verdict::invalid) {  // it was not sent, so it says nothing about the route
    state.has_passed_over = state.has_more = true;
  } else if (concerns_lane) {
    // One bad message must not keep the rest of its lane waiting.
    if (blames_message(verdict) && state.refused + state.moved == 0) state.after_entry = landing.ref.entry;
    if (landing.is_lasting) state.least_pause = kPauseAfterLastingRefusal;
    if (++state.refused == 1) queue_->cancel(lane);
  }
  if (!queue_->has(lane)) end_round(lane, state, now);
}

void Retrier::end_round(Lane lane, State& state, Instant now) {
  const auto refused = std::exchange(state.refused, 0);
  const auto pause = state.pace.after_round(std::exchange(state.moved, 0), refused);
  const auto least_pause = std::exchange(state.least_pause, {});
  state.is_doubtful = refused > 0;
  if (refused == 0) state.after_entry = state.last_entry;

  const bool others_wait = !can_survey() && (missed_a_lane_ || survey_from_ != 0);
  if (refused == 0 && !state.has_more) {
    lanes_.erase(lane);
  } else if (others_wait && !state.pace.is_promising()) {
    lanes_.erase(lane);
    missed_a_lane_ = true;
  } else if (pause) {
    rest(lane, now + std::max(*pause, least_pause));
  } else {
    awaiting_fetch_.push_back(lane);
  }
  if (missed_a_lane_) survey_at_ = std::min(survey_at_, now);
}

bool Retrier::is_busy() const {
  return queue_->size() > 0 || !awaiting_fetch_.empty() || (asked_ && !asked_->fetched.empty());
}

Instant Retrier::comes_to_rest() const {
  return is_busy() || progressed_at_ == Instant::max() ? Instant::max() : progressed_at_ + kQuietBeforeRest;
}

}  // namespace outbox
