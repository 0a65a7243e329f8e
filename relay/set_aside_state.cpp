#include "relay/set_aside_state.h"

#include <algorithm>

namespace outbox {
namespace {

constexpr std::size_t kMostRoutesWithNews = 8192;
/// While events keep coming for an unwanted route, a new binding is noticed within this time.
constexpr Duration kOfferInterval = 1s;

}  // namespace

const SetAsideState::RouteNews* SetAsideState::news_of(Route route, Instant since) const {
  const auto found = news_.find(route);
  return found != news_.end() && found->second.sent_at >= since ? &found->second : nullptr;
}

void SetAsideState::note(Route route, const RouteNews& news) {
  if (news_.size() == kMostRoutesWithNews) news_.clear();
  if (auto& known = news_[route]; news.sent_at >= known.sent_at) known = news;
}

// Only a publish shows whether a queue has been bound. Any event of the route will do, so the lane's oldest is sent.
SetAsideState::Way SetAsideState::way_for(OrderingKey key, std::span<const Route> unwanted_routes, Route route,
                                          Instant offers_from) {
  if (std::ranges::count(unwanted_routes, route) > 0) return Way::follows_unwanted;
  auto way = Way::clear;
  if (!retries_) return way;  // its own unwanted events are parked, and those are never offered
  for (const auto unwanted : unwanted_routes) {
    const auto* news = news_of(unwanted, offers_from);
    if (news != nullptr && !news->was_sent && keys.has_unwritten(key)) news = nullptr;  // the lane is about to fill
    if (news != nullptr && news->is_unwanted) continue;
    if (news != nullptr || retrier.is_winding_down()) return Way::blocked;
    retrier.hurry(lane_of(unwanted, true));
    way = Way::unknown;
  }
  return way;
}

void SetAsideState::look_for_binding(Route route, Instant now) {
  if (retries_ && news_of(route, now - kOfferInterval) == nullptr) retrier.hurry(lane_of(route, true));
}

Instant SetAsideState::due() const {
  if (!retries_) return Instant::max();
  return keys.is_loaded() ? std::min(totals.due(), retrier.due(has_deferred())) : Instant{};
}

void SetAsideState::add_work(SetAsideWork& work, Instant now) {
  asked_at_ = now;
  keys.add_work(work);
  totals.add_work(work, now);
  if (retries_) retrier.add_work(work, has_deferred(), now);
}

void SetAsideState::absorb(SetAsideAnswer* answer, Instant now) {
  keys.absorb(answer);
  totals.absorb(answer, now);
  // With nothing to offer, there is nothing to wait for.
  for (const auto lane : retrier.absorb(answer, now)) {
    if (const auto route = unwanted_route_of(lane)) note(*route, {true, asked_at_, false});
  }
  if (answer == nullptr) return;
  // A lane may have been empty only because its events were waiting.
  for (const auto& head : answer->heads) {
    const auto news = head.placement == Placement{SetAsideKind::deferred, true} ? news_.find(head.route) : news_.end();
    if (news != news_.end() && !news->second.was_sent) news_.erase(news);
  }
}

bool SetAsideState::is_needed(Instant now) const {
  return retries_ && (!keys.is_loaded() || has_deferred() || totals.has_due_events(now) || retrier.is_busy());
}

Instant SetAsideState::comes_to_rest(Instant now) const {
  if (!keys.is_loaded() || totals.has_due_events(now) || retrier.is_busy()) return Instant::max();
  return retries_ && has_deferred() ? retrier.comes_to_rest() : now;
}

}  // namespace outbox
