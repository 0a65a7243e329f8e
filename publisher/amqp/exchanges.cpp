#include "publisher/amqp/exchanges.h"

#include "publisher/amqp/broker_sink.h"
#include "publisher/amqp/check.h"
#include "publisher/amqp/chosen_queues.h"
#include "publisher/amqp/frames.h"
#include "publisher/broker/appearance.h"

namespace outbox {
namespace {

class Exchanges final : public Destination {
 public:
  explicit Exchanges(ExchangesConfig config)
      : config_(std::move(config)), encoder_(kPreferredFrameSize, config_.broker.max_message_size) {}

  [[nodiscard]] std::unique_ptr<Sink> open_sink() const override {
    const auto& exchanges = config_.exchanges;
    if (config_.only_queues.empty())
      return make_broker_sink(config_.broker, exchanges.size() == 1 ? *exchanges.begin() : std::nullopt);
    return make_broker_sink(config_.broker, "", look_up_chosen_queues(config_.broker, config_.only_queues));
  }

  void require_declarable() const override {
    if (!config_.subscribers.partitioned.empty() && config_.exchanges.contains(""))
      throw Error{Fault::config, "--partitioned-queue cannot be bound to the default exchange",
                  "name one in --exchange"};
    if (!rows_choose_all() || config_.subscribers.empty()) return;
    throw Error{Fault::config,
                "--queue, --partitioned-queue and --bind need one exchange to bind to, and --exchange is a template",
                "run init once for each exchange, with --only amqp and its name in --exchange"};
  }

  void declare(const Report& report) const override {
    for (const auto& exchange : config_.exchanges) {
      if (exchange || rows_choose_all()) declare_topology(config_, exchange, report);
    }
    if (config_.exchanges.contains(std::nullopt)) {
      report(rows_choose_all() ? "declared no exchange, because rows choose theirs"
                               : "declared no exchange for the tables whose rows choose theirs");
    } else if (config_.subscribers.empty()) {
      report(
          "an event that no queue is bound for waits until one is; if there is no queue yet, add --queue 'events=#'");
    }
  }

  void check(Findings& findings) const override {
    check_broker(config_.broker, config_.exchanges, config_.subscribers, findings);
  }

  [[nodiscard]] Rehearsal rehearse(const Message& message) override {
    std::string frames;
    encoder_.append_publish(message, frames);
    return as_consumers_see(message);
  }

  [[nodiscard]] SpanTarget span_target(const Message& message) const override {
    const auto& [exchange, routing_key] = message.route;
    const auto* separator = exchange.empty() || routing_key.empty() ? "" : ":";
    const auto name = exchange + separator + routing_key;
    return {exchange,
            {{"messaging.system", "rabbitmq"},
             {"messaging.destination.name", name.empty() ? "amq.default" : name},
             {"messaging.rabbitmq.destination.routing_key", routing_key}}};
  }

 private:
  [[nodiscard]] bool rows_choose_all() const {
    return config_.exchanges.size() == 1 && config_.exchanges.contains(std::nullopt);
  }

  ExchangesConfig config_;
  FrameEncoder encoder_;
};

}  // namespace

std::unique_ptr<Destination> make_exchanges(ExchangesConfig config) {
  return std::make_unique<Exchanges>(std::move(config));
}

}  // namespace outbox
