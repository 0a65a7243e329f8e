#include "relay/dispatcher.h"

#include <algorithm>

namespace outbox {
namespace {

/// In a backlog, one offer of an unwanted event serves for the events that come up within this time.
constexpr Duration kLifeOfAnOffer = 100ms;
/// A line is too long only if it also takes a quarter of a full ledger.
constexpr std::size_t kShortestLongLine = 16;
constexpr const char* kBehindItsKey = "an earlier event of its key is set aside";

}  // namespace

Dispatcher::Dispatcher(const Parts& parts)
    : parts_(parts), window_(parts.config.window), retry_backoff_(50ms, 5s, parts.config.window.jitter_seed) {}

void Dispatcher::restart(bool is_unbroken_run) {
  is_unbroken_run_ = is_unbroken_run;
  window_.restart();
  culprits_ = {};
  suspect_waits_ = false;
}

void Dispatcher::begin_turn() { last_begun_ = hurry_at_ ? parts_.ledger.last_begun() : 0; }

// Both kinds share --max-in-flight. Where it has room for only one message, the kind with fewer in flight gets it.
bool Dispatcher::step(Instant now, Wait& wait) {
  if (hurry_at_ && now < *hurry_at_) wait.until(*hurry_at_);
  if (culprits_.wants_witness() && send_witness(now)) return true;
  const bool retried_first = parts_.retries.in_flight() <= window_.in_flight() && send_retry(now, wait);
  const bool sent = send_new(now, wait);
  return retried_first || send_retry(now, wait) || sent;
}

// What has left would come again after the stop, unless all before it are settled too.
Ledger::Entry* Dispatcher::next_in_turn() {
  auto* entry = parts_.ledger.first_waiting();
  if (entry == nullptr || !hurry_at_ || entry->sent_at || entry->ticket < last_begun_) return entry;
  return entry->opens_transaction || is_splitting_ ? nullptr : entry;
}

bool Dispatcher::send_new(Instant now, Wait& wait) {
  suspect_waits_ = false;
  auto* entry = parts_.aside.keys.is_loaded() ? next_in_turn() : nullptr;
  if (entry == nullptr || (entry->is_behind() && !parts_.sink.keeps_order())) return false;
  const auto opens = window_.opens_for(*entry);
  if (!opens) return false;
  if (const auto step = examine(*entry, now); step != Step::send) return step == Step::done;
  // A gap in an unbroken run makes the destination drop that event if another relay sends it, so it must be safe first.
  if (is_unbroken_run_ && parts_.ledger.is_setting_aside() && parts_.mapping.is_valid(*entry->event)) return false;
  // Only a message that goes alone can be blamed, so a suspect of either kind has to.
  if (suspects_by_route(*entry, now)) return true;
  const bool is_suspect = entry->refusal == Verdict::suspect;
  suspect_waits_ = is_suspect && parts_.retries.in_flight() > 0;
  if (suspect_waits_ || (!is_suspect && parts_.retries.must_go_alone())) return false;
  if (!sink_takes_more(now)) return false;
  if (*opens > now) {
    wait.until(*opens);
    return false;
  }
  publish(*entry, now);
  return true;
}

bool Dispatcher::suspects_by_route(Ledger::Entry& entry, Instant now) {
  const auto& closing = parts_.retries.closing_routes();
  if (entry.refusal || closing.empty() || !closing.contains(parts_.mapping.route(*entry.event))) return false;
  entry.refusal = Verdict::suspect;
  window_.refused(entry, now);
  return true;
}

// Whatever keeps a new event from being sent at all is found here.
Dispatcher::Step Dispatcher::examine(Ledger::Entry& entry, Instant now) {
  if (entry.due_at) {
    entry.reason = "it is due at " + format_time(*entry.due_at);
    return set_aside(entry, {SetAsideKind::scheduled}, now);
  }
  // The same row and settings would fail the same way, so only parking or a restart can end this hold.
  if (entry.refusal == Verdict::invalid && held() == &entry)
    return entry.lacks_room ? set_aside(entry, {SetAsideKind::parked}, now) : Step::wait;
  return entry.key ? examine_key(entry, now) : Step::send;
}

Dispatcher::Step Dispatcher::examine_key(Ledger::Entry& entry, Instant now) {
  using enum SetAsideState::Way;
  const auto& event = *entry.event;
  if (const auto state = parts_.aside.keys.of(*entry.key); state.is_blocked || !state.unwanted.empty()) {
    // An offer would be out of date by the time that the key is free, or the destination is back.
    if (state.is_blocked || !parts_.sink.connected()) entry.offers_from.reset();
    if (state.is_blocked) return keep_behind(entry, false, kBehindItsKey, now);
    if (!parts_.sink.connected()) return Step::wait;
    if (!entry.offers_from) entry.offers_from = std::max(entry.read_at, now - kLifeOfAnOffer);
    const auto route = parts_.mapping.route(event);
    const auto way = parts_.aside.way_for(*entry.key, state.unwanted, route, *entry.offers_from);
    if (way == unknown) return Step::wait;
    if (way == blocked) return keep_behind(entry, false, kBehindItsKey, now);
    if (way == follows_unwanted) {
      const auto step =
          keep_behind(entry, true, "it is unroutable, as an earlier event with its key and route was", now);
      if (step == Step::done) parts_.aside.look_for_binding(route, now);
      return step;
    }
  }
  if (const auto& obstacle = parts_.config.obstacle) {
    if (auto reason = obstacle(event, parts_.mapping.message_id(event), *entry.key, parts_.mapping.route(event));
        !reason.empty())
      return keep_behind(entry, false, std::move(reason), now);
  }
  const auto* reason = reason_to_make_way(entry, now);
  return reason == nullptr ? Step::send : keep_behind(entry, false, reason, now);
}

// The ledger gives up its entries in order, so a long line in it keeps all that come later from being read.
const char* Dispatcher::reason_to_make_way(const Ledger::Entry& entry, Instant now) const {
  const auto& ledger = parts_.ledger;
  if (!ledger.lets_keys_pass() || !parts_.config.retries || entry.refusal) return nullptr;
  const bool is_late = hurry_at_ && now >= *hurry_at_;
  const bool crowds = !hurry_at_ && !ledger.has_room() && entry.after_in_line != 0 &&
                      ledger.line_length(*entry.key) >= std::max(kShortestLongLine, ledger.size() / 4);
  if ((!is_late && !crowds) || !parts_.aside.totals.limit_reached().empty()) return nullptr;
  return is_late ? "its turn had not come when the relay stopped"
                 : "its key has so many events that other keys would wait";
}

// Only the relay may defer: it would retry another verb's event with its own settings.
Dispatcher::Step Dispatcher::keep_behind(Ledger::Entry& entry, bool is_unwanted, std::string reason, Instant now) {
  const auto& config = parts_.config;
  if (!parts_.mapping.is_valid(*entry.event)) return Step::send;  // which finds that out, and sends nothing
  entry.reason = std::move(reason);
  if (!config.retries && !config.may_park()) {
    entry.refusal = Verdict::invalid;  // since waiting cannot mend it
    window_.refused(entry, now);
    return Step::wait;
  }
  const bool parks = !config.retries || (is_unwanted && config.on_unroutable == Policy::park);
  return set_aside(entry, {parks ? SetAsideKind::parked : SetAsideKind::deferred, is_unwanted}, now);
}

bool Dispatcher::send_witness(Instant now) {
  if (window_.in_flight() > 0) return false;
  const auto may_go = [&](const Ledger::Entry& entry) {
    const bool is_blocked = entry.key && parts_.aside.keys.of(*entry.key).is_blocked;
    return !entry.due_at && !is_blocked && (!entry.refusal || entry.refusal == Verdict::failed);
  };
  if (hurry_at_ || !is_holding() || !sink_takes_more(now)) {
    culprits_.dismiss_witnesses();
    return false;
  }
  auto* witness = culprits_.next_witness(parts_.ledger, may_go);
  if (witness == nullptr) return false;
  witness->refusal = Verdict::failed;  // so that nothing goes with it
  publish(*witness, now);
  return true;
}

bool Dispatcher::send_retry(Instant now, Wait& wait) {
  auto& retries = parts_.retries;
  if (!retries.has_next() || window_.is_retrying() || suspect_waits_) return false;
  if ((retries.must_go_alone() && in_flight() > 0) || !sink_takes_more(now)) return false;
  if (now < retries_resume_at_) {
    wait.until(retries_resume_at_);
    return false;
  }
  const auto [ticket, event] = retries.take(now);
  publish(ticket, event, event.set_aside->key, false, now);
  return true;
}

bool Dispatcher::sink_takes_more(Instant now) {
  if (in_flight() >= parts_.config.limits.events) return false;
  if (!parts_.sink.ready()) parts_.sink.flush(now);  // its buffer may be full while the socket has room
  return parts_.sink.ready();
}

void Dispatcher::publish(Ledger::Entry& entry, Instant now) {
  parts_.ledger.move(entry, Ledger::Stage::in_flight);
  const bool is_first_attempt = !std::exchange(entry.sent_at, now);
  entry.offers_from.reset();
  window_.sent(entry, now);
  publish(entry.ticket, *entry.event, entry.key, is_first_attempt, now);
}

void Dispatcher::publish(Ticket ticket, const Event& event, std::optional<OrderingKey> key, bool is_first_attempt,
                         Instant now) {
  try {
    auto message = parts_.mapping.message(event);
    message.ordering_key = key.value_or(ticket);
    parts_.sink.publish(ticket, message);
    ++parts_.counts.published;
    if (is_first_attempt) adjustment_log_.note(message, parts_.counts);
  } catch (const InvalidEvent& invalid) {
    const bool is_held = parts_.config.on_invalid == Policy::hold && !event.set_aside;
    apply({ticket, Verdict::invalid, fmt::format("it is invalid: {}{}", invalid.what(), is_held ? kHoldRemedy : "")},
          now);
  }
}

bool Dispatcher::waits_for_keys() {
  const auto& ledger = parts_.ledger;
  if (ledger.behind() == 0 || parts_.sink.keeps_order() || is_holding() || in_flight() * 8 > ledger.size())
    return false;
  const auto* entry = parts_.ledger.first_waiting();
  return entry == nullptr || entry->is_behind();
}

}  // namespace outbox
