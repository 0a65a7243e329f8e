#include "tests/simulation/broker.h"

#include <algorithm>

namespace outbox::simulation {

void SimulatedChannel::publish(Ticket ticket, const Message& message) {
  const int number = std::stoi(message.id);
  require(!world_.fact(message.id).invalid, "an invalid event was published", number);
  require(message.type == "type " + message.id && message.body == "body " + message.id,
          "a row was read by another layout than its own", number);
  if (tracker_.outstanding() == 0) works_at_ = world_.within(world_.mishap(4) ? 300ms : 5ms);
  tracker_.published(ticket, {"", "", message.id}, 0);
  on_the_wire_.push_back({next_tag_++, number});
}

bool SimulatedChannel::has_work() const {
  return tracker_.outstanding() > 0 && !blocked_ && gives_up_at_ == Instant::max() && world_.now >= works_at_;
}

bool SimulatedChannel::is_readable() const {
  return broker_restarts_ != world_.broker_restarts || blocked_ != (world_.now < world_.alarm_until) || has_work();
}

ChannelReport SimulatedChannel::tend(std::vector<Outcome>& outcomes) {
  std::optional<ChannelEnd> end;
  if (is_readable() || world_.now >= gives_up_at_) {
    ++world_.actions;
    end = exchange_frames(outcomes);
  }
  return {.confirmed = std::ranges::count(outcomes, Verdict::confirmed, &Outcome::verdict) > 0,
          .has_nacked = nacked_,
          .idle = tracker_.outstanding() == 0,
          .alarm = blocked_ ? std::optional<std::string>{"low on memory"} : std::nullopt,
          .end = end};
}

std::optional<ChannelEnd> SimulatedChannel::exchange_frames(std::vector<Outcome>& outcomes) {
  using enum ChannelEnd::Kind;
  // Whatever was stored and not yet confirmed is in doubt after this.
  const auto end = [&](ChannelEnd::Kind kind, const std::string& fault, Verdict oldest, Verdict rest) {
    if (tracker_.outstanding() > 0) world_.count(fault);
    tracker_.abandon(oldest, fault, rest, outcomes);
    return ChannelEnd{kind, fault};
  };
  if (broker_restarts_ != world_.broker_restarts)
    return end(connection_lost, "broker cut", Verdict::unknown, Verdict::unknown);
  if (world_.now >= gives_up_at_) return end(unanswered, "confirm timeout", Verdict::unanswered, Verdict::unknown);
  blocked_ = world_.now < world_.alarm_until;
  if (blocked_ && tracker_.outstanding() > 0) world_.count("alarm");
  if (!has_work()) return std::nullopt;

  for (; !on_the_wire_.empty() && !world_.chance(4); on_the_wire_.pop_front()) {
    const auto verdict = receive(on_the_wire_.front());
    if (!verdict) continue;
    return end(message_refused, verdict == Verdict::denied ? "exchange missing" : "channel closed",
               tracker_.outstanding() == 1 ? *verdict : Verdict::suspect, Verdict::suspect);
  }
  if (world_.mishap(60)) {
    gives_up_at_ = world_.now + confirm_timeout_;
    return std::nullopt;
  }
  while (!unanswered_.empty() && !world_.chance(3)) answer(outcomes);
  works_at_ = world_.within(5ms);
  return std::nullopt;
}

std::optional<Verdict> SimulatedChannel::receive(Publish publish) {
  auto& fact = world_.facts[static_cast<std::size_t>(publish.number)];
  if (world_.now < world_.exchange_declared_at) return Verdict::denied;
  if (fact.poison) return Verdict::rejected;
  publish.accepted = !world_.mishap(world_.now < world_.queue_of(fact).full_until ? 1 : 12);
  publish.routed = !publish.accepted || !world_.mishap(world_.now < world_.queue_of(fact).unbound_until ? 1 : 25);
  if (!publish.routed) {
    // A return also taints another copy of the message that is in flight.
    tracker_.returned({"", "", std::to_string(publish.number)});
    fact.returned = true;
    world_.returned_at[fact.route] = world_.now;
  }
  fact.refused = fact.refused || !publish.accepted || !publish.routed;
  if (publish.accepted && (publish.routed || world_.chance(10))) world_.store(publish.number);
  unanswered_.push_back(publish);
  return std::nullopt;
}

void SimulatedChannel::answer(std::vector<Outcome>& outcomes) {
  const auto last = unanswered_.begin() + static_cast<int>(world_.random() % unanswered_.size());
  const bool alike =
      std::all_of(unanswered_.begin(), last, [&](const Publish& each) { return each.accepted == last->accepted; });
  const bool multiple = alike && world_.chance(2);
  const auto first = multiple ? unanswered_.begin() : last;
  for (const auto& each : std::ranges::subrange{first, last + 1}) {
    if (each.accepted && each.routed) {
      world_.facts[static_cast<std::size_t>(each.number)].confirmed = true;
    } else {
      world_.count(each.accepted ? "return" : "nack");
    }
  }
  nacked_ = nacked_ || !last->accepted;
  tracker_.answered(last->tag, multiple, last->accepted, outcomes);
  unanswered_.erase(first, last + 1);
}

void SimulatedSink::tend(Instant now, std::vector<Outcome>& outcomes) {
  const auto note_state = [&] { world_.coverage.broker_states.insert(supervisor_.state()); };
  try {
    if (opening_.finished()) {
      const auto order = opening_.take(world_);
      channel_.emplace(world_, order.confirm_timeout);
      BrokerSupervisor::Opened opened;
      if (order.ask_for_exchange && now < world_.exchange_declared_at)
        opened.missing_exchange.emplace(Fault::config, "none");
      supervisor_.opened(opened, now);
    }
  } catch (const Error& error) {
    supervisor_.failed_to_open(error, now);
  }
  if (channel_) {
    const auto report = channel_->tend(outcomes);
    require(supervisor_.state() != BrokerSupervisor::State::spent, "a spent channel was kept");
    supervisor_.observe(report, now);
    require(report.end || report.idle || supervisor_.state() != BrokerSupervisor::State::spent,
            "a channel was given up with answers outstanding");
    if (report.end) channel_.reset();
  }
  note_state();
  if (const auto order = supervisor_.next_order(now)) {
    require(!opening_.started() && order->same_connection == channel_.has_value(), "an order does not fit the link");
    channel_.reset();
    opening_.start(world_, 50ms, [&world = world_, order] {
      if (world.now >= world.broker_back_at) return *order;
      world.count("broker away");
      throw Error{Fault::temporary, "broker away"};
    });
  }
  note_state();
}

void SimulatedSink::publish(Ticket ticket, const Message& message) {
  require(ready(), "a message was given to a sink that was not ready", std::stoi(message.id));
  ++world_.actions;
  world_.fact(message.id).sent = true;
  channel_->publish(ticket, message);
}

void SimulatedSink::watch(Wait& wait) const {
  supervisor_.watch(wait);
  if (!channel_) return;
  wait.readable(kSocket);
  wait.until(channel_->gives_up_at());
}

}  // namespace outbox::simulation
