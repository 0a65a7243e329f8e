#include "publisher/amqp/broker_sink.h"

#include "base/job.h"
#include "publisher/amqp/channel.h"
#include "publisher/amqp/partitioned_queue.h"
#include "publisher/broker/supervisor.h"

namespace outbox {
namespace {

/// Carries out what a BrokerSupervisor decides.
class BrokerSink final : public Sink {
 public:
  BrokerSink(BrokerConfig config, std::optional<std::string> exchange, std::set<std::string> partitioned)
      : config_(std::move(config)),
        exchange_(std::move(exchange)),
        partitioned_(std::move(partitioned)),
        supervisor_(config_.confirm_timeout),
        blame_(!exchange_) {}

  void tend(Instant now, std::vector<Outcome>& outcomes) override {
    if (opening_.finished()) collect_channel(now);
    if (channel_) {
      const auto report = channel_->tend(now, blame_, outcomes);
      if (report.end) channel_.reset();
      supervisor_.observe(report, now);
    }
    if (const auto order = supervisor_.next_order(now)) open_channel(*order);
  }

  [[nodiscard]] bool ready() const override { return channel_ && channel_->ready(); }
  [[nodiscard]] bool connected() const override { return supervisor_.connected(); }
  [[nodiscard]] std::string stall_cause() const override { return supervisor_.stall_cause(); }
  [[nodiscard]] std::string host(const Message& /*message*/) const override { return supervisor_.host(); }

  void publish(Ticket ticket, const Message& message) override {
    if (!partitioned_.contains(message.route.topic)) return channel_->publish(ticket, message);
    auto routed = message;
    routed.route.target = router_of(message.route.topic);
    channel_->publish(ticket, routed);
  }

  void flush(Instant now) override {
    if (channel_) channel_->flush(now);
  }

  void watch(Wait& wait) const override {
    supervisor_.watch(wait);
    if (channel_) channel_->watch(wait);
  }

 private:
  struct NewChannel {
    std::unique_ptr<PublishChannel> channel;
    std::optional<Error> missing_exchange;
  };

  // Every call of the library that waits for an answer blocks, so all of them are made here, off the main loop.
  void open_channel(const BrokerSupervisor::Order& order) {
    auto connection = order.same_connection ? std::exchange(channel_, {})->release_connection() : nullptr;
    opening_.start([broker = std::move(connection), config = config_, exchange = exchange_, order]() mutable {
      if (broker) broker->renew_channel();
      if (!broker) broker = BrokerConnection::open(config, order.first_address);
      auto missing = exchange && order.ask_for_exchange ? broker->missing_exchange(*exchange) : std::nullopt;
      return NewChannel{std::make_unique<PublishChannel>(std::move(broker), config, order.confirm_timeout),
                        std::move(missing)};
    });
  }

  void collect_channel(Instant now) {
    try {
      auto opened = opening_.take();
      channel_ = std::move(opened.channel);
      const auto& connection = channel_->connection();
      const auto index = connection.index();
      supervisor_.opened({connection.name(), index, std::move(opened.missing_exchange), config_.addresses[index].host},
                         now);
    } catch (const Error& error) {
      supervisor_.failed_to_open(error, now);
    }
  }

  BrokerConfig config_;
  std::optional<std::string> exchange_;
  std::set<std::string> partitioned_;
  BrokerSupervisor supervisor_;
  Blame blame_;
  std::unique_ptr<PublishChannel> channel_;
  Job<NewChannel> opening_;
};

}  // namespace

std::unique_ptr<Sink> make_broker_sink(BrokerConfig config, std::optional<std::string> exchange,
                                       std::set<std::string> partitioned) {
  return std::make_unique<BrokerSink>(std::move(config), std::move(exchange), std::move(partitioned));
}

}  // namespace outbox
