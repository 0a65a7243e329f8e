#include "publisher/amqp/broker_sink.h"

#include <algorithm>

#include "base/backoff.h"
#include "base/error.h"
#include "base/job.h"
#include "publisher/amqp/channel.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

constexpr int kMostTimeoutFactor = 16;
constexpr Duration kExchangeInterval = 2s;

class BrokerSink final : public Sink {
 public:
  explicit BrokerSink(BrokerConfig config) : config_(std::move(config)) {}

  void tend(Instant now, std::vector<Outcome>& outcomes) override {
    if (!channel_) connect(now);
    if (!channel_) return;
    const auto end = channel_->tend(now, outcomes);
    if (std::ranges::any_of(outcomes, [](const Outcome& outcome) { return outcome.verdict == Verdict::confirmed; })) {
      backoff_.reset();
      timeout_factor_ = 1;
      missing_exchange_.clear();
    }
    if (end) return disconnect(*end, now);
    const bool ask_again = !missing_exchange_.reason().empty() && now >= ask_again_at_;
    if (channel_->idle() && (channel_->has_nacked() || ask_again))
      return open_channel(std::exchange(channel_, {})->release_connection());
    if (const auto& alarm = channel_->alarm()) {
      trouble_.report("RabbitMQ has blocked publishing in a resource alarm (" + *alarm + "); waiting until it clears");
    } else if (trouble_.clear()) {
      log::info("RabbitMQ has unblocked publishing");
    }
  }

  [[nodiscard]] bool ready() const override { return channel_ && channel_->ready(); }
  [[nodiscard]] bool connected() const override { return channel_ || (has_connected_ && trouble_.reason().empty()); }
  void publish(Ticket ticket, const Message& message) override { channel_->publish(ticket, message); }

  void flush(Instant now) override {
    if (channel_) channel_->flush(now);
  }

  void watch(Wait& wait) const override {
    if (channel_) return channel_->watch(wait);
    if (!connecting_.started()) wait.until(retry_at_);
  }

  [[nodiscard]] std::string trouble() const override {
    if (!trouble_.reason().empty()) return trouble_.reason();
    return has_connected_ ? missing_exchange_.reason() : "connecting to RabbitMQ";
  }

 private:
  struct Opened {
    std::unique_ptr<PublishChannel> channel;
    std::optional<Error> missing_exchange;
  };

  /// Renews the channel of `connection`, or without one makes a new connection.
  void open_channel(std::unique_ptr<BrokerConnection> connection) {
    const bool ask = config_.exchange && (!has_connected_ || !missing_exchange_.reason().empty());
    connecting_.start([broker = std::move(connection), config = config_, first = next_address_, ask,
                       timeout = config_.confirm_timeout * timeout_factor_]() mutable {
      if (broker) broker->renew_channel();
      if (!broker) broker = BrokerConnection::open(config, first);
      auto missing = ask ? broker->missing_exchange(*config.exchange) : std::nullopt;
      return Opened{std::make_unique<PublishChannel>(std::move(broker), config, timeout), std::move(missing)};
    });
  }

  void connect(Instant now) {
    if (!connecting_.started() && now >= retry_at_) open_channel(nullptr);
    if (!connecting_.finished()) return;
    try {
      auto opened = connecting_.take();
      channel_ = std::move(opened.channel);
      if (trouble_.clear() || !has_connected_) log::info("connected to RabbitMQ at {}", channel_->connection().name());
      has_connected_ = true;
      ask_again_at_ = now + kExchangeInterval;
      if (opened.missing_exchange)
        return missing_exchange_.report(fmt::format("{}; events will wait for it", opened.missing_exchange->what()));
      if (missing_exchange_.clear()) log::info("the exchange exists now");
    } catch (const Error& error) {
      if (!worth_retrying(error.fault(), has_connected_)) throw;
      trouble_.report(error.what());
      retry_at_ = now + backoff_.next();
    }
  }

  void disconnect(const PublishChannel::End& end, Instant now) {
    next_address_ = channel_->connection().index();
    channel_.reset();
    // The refused message is logged and retried at the ledger's pace.
    if (end.kind == PublishChannel::Ending::message_refused) return;
    // A single message can take longer than the timeout to cross a buffering proxy, and must get through in the end.
    if (end.kind == PublishChannel::Ending::unanswered)
      timeout_factor_ = std::min(timeout_factor_ * 2, kMostTimeoutFactor);
    ++next_address_;
    retry_at_ = now + backoff_.next();
    trouble_.report(end.reason);
  }

  BrokerConfig config_;
  std::unique_ptr<PublishChannel> channel_;
  Job<Opened> connecting_;
  Backoff backoff_{100ms, 5s};
  Instant retry_at_;
  std::size_t next_address_ = 0;
  int timeout_factor_ = 1;
  bool has_connected_ = false;
  log::Trouble trouble_;
  log::Trouble missing_exchange_;  ///< At start. One that vanishes later is found by the message that it holds up.
  Instant ask_again_at_;
};

}  // namespace

std::unique_ptr<Sink> make_broker_sink(BrokerConfig config) { return std::make_unique<BrokerSink>(std::move(config)); }

}  // namespace outbox
