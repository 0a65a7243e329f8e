#include "publisher/broker/supervisor.h"

#include <algorithm>

namespace outbox {
namespace {

constexpr int kMostTimeoutFactor = 16;
/// Also keeps a steady flow of nacks from replacing the channel after each.
constexpr Duration kShortestChannelLife = 2s;

}  // namespace

std::optional<BrokerSupervisor::Order> BrokerSupervisor::next_order(Instant now) {
  const bool renews = state_ == State::spent;
  if (!renews && (state_ != State::backing_off || now < due_)) return std::nullopt;
  state_ = renews ? State::renewing : State::connecting;
  return Order{.same_connection = renews && !last_report_.end,
               .first_address = address_,
               .ask_for_exchange = phase_ == Phase::never_connected || lacks_exchange(),
               .confirm_timeout = confirm_timeout_ * timeout_factor_};
}

void BrokerSupervisor::opened(const Opened& channel, Instant now) {
  if (trouble_.clear() || phase_ == Phase::never_connected) log::info("connected to RabbitMQ at {}", channel.broker);
  state_ = State::publishing;
  phase_ = Phase::has_connected;
  address_ = channel.address;
  host_ = channel.host;
  last_report_ = {};
  due_ = now + kShortestChannelLife;
  // Not an error: the relay may simply have started before the consumer that declares the exchange.
  if (channel.missing_exchange) {
    missing_exchange_.report(fmt::format("{}; events will wait for it", channel.missing_exchange->what()));
  } else if (missing_exchange_.clear()) {
    log::info("the exchange exists now");
  }
}

void BrokerSupervisor::failed_to_open(const Error& error, Instant now) {
  if (reaction_to(error.fault(), phase_) == Reaction::stop) throw Error{error};
  back_off(error.what(), now);
}

void BrokerSupervisor::observe(const ChannelReport& report, Instant now) {
  last_report_ = report;
  // Only a confirm shows that the broker is well. One that accepts logins and then fails must not be hammered.
  if (report.confirmed) {
    backoff_.reset();
    timeout_factor_ = 1;
    missing_exchange_.clear();
  }
  if (report.end) return on_end(*report.end, now);
  if (report.alarm) {
    state_ = State::blocked;
    trouble_.report("RabbitMQ has blocked publishing in a resource alarm (" + *report.alarm +
                    "); waiting until it clears");
    return;
  }
  if (trouble_.clear()) log::info("RabbitMQ has unblocked publishing");
  // A channel that has once found a quorum queue's leader gone can go on nacking after another is elected, so the retry
  // needs a new one. And a question about the exchange blocks, so it is asked while a channel is being opened.
  const bool wants_new_channel = (report.has_nacked || lacks_exchange()) && now >= due_;
  state_ = wants_new_channel && report.idle ? State::spent : State::publishing;
}

void BrokerSupervisor::on_end(const ChannelEnd& end, Instant now) {
  // No back-off and no warning: the refused message is logged and retried at the window's pace.
  if (end.kind == ChannelEnd::Kind::message_refused) {
    state_ = State::spent;
    return;
  }
  // A single message can take longer than the timeout to cross a buffering proxy, and must get through in the end.
  if (end.kind == ChannelEnd::Kind::unanswered) timeout_factor_ = std::min(timeout_factor_ * 2, kMostTimeoutFactor);
  // Each such message costs two connections, and many of them must not slow each other down.
  if (end.kind == ChannelEnd::Kind::message_harmful) backoff_.reset();
  ++address_;  // this node may be the one that is cut off from the cluster
  back_off(end.reason, now);
}

void BrokerSupervisor::back_off(const std::string& reason, Instant now) {
  state_ = State::backing_off;
  due_ = now + backoff_.next();
  trouble_.report(reason);
}

void BrokerSupervisor::watch(Wait& wait) const {
  // A busy channel cannot be replaced, and the answer that makes it idle wakes the loop anyway.
  const bool will_renew =
      state_ == State::publishing && (lacks_exchange() || last_report_.has_nacked) && last_report_.idle;
  if (state_ == State::backing_off || will_renew) wait.until(due_);
}

std::string BrokerSupervisor::stall_cause() const {
  if (!trouble_.reason().empty()) return trouble_.reason();
  return phase_ == Phase::never_connected ? "connecting to RabbitMQ" : missing_exchange_.reason();
}

}  // namespace outbox
