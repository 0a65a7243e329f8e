#include "publisher/amqp/topology.h"

#include <fmt/core.h>

#include "base/error.h"
#include "base/text.h"
#include "publisher/amqp/connection.h"
#include "publisher/amqp/frames.h"

namespace outbox {
namespace {

constexpr std::int64_t kDeliveryLimit = 10;
constexpr std::int64_t kNoDeliveryLimit = 1'000'000'000;  // RabbitMQ 3 does not take -1

class Declarer {
 public:
  Declarer(const BrokerConfig& config, const std::function<void(const std::string&)>& report)
      : broker_(BrokerConnection::open(config)), report_(report) {}

  void exchange(const std::string& name) {
    ensure("exchange " + cite(name), "durable, topic", [&](int passive) {
      amqp_exchange_declare(broker_->get(), kChannel, to_amqp(name), to_amqp("topic"), passive, 1, 0, 0,
                            amqp_empty_table);
    });
  }

  /// The dead-letter queue comes first, and only with a new queue: an existing one cannot be given arguments.
  void queue(const std::string& name) {
    const auto dead = name + std::string{kDeadLetterSuffix};
    ensure("queue " + cite(name),
           fmt::format("quorum; a message goes to {} after {} redeliveries", cite(dead), kDeliveryLimit),
           [&](int passive) {
             if (passive == 0) {
               // RabbitMQ 4 would otherwise discard a dead letter that has been looked at 20 times.
               ensure("queue " + cite(dead), "quorum",
                      [&](int ask) { declare_quorum(dead, ask, {{"x-delivery-limit", {kNoDeliveryLimit}}}); });
             }
             declare_quorum(name, passive,
                            {{"x-delivery-limit", {kDeliveryLimit}},
                             {"x-dead-letter-exchange", {""}},
                             {"x-dead-letter-routing-key", {dead}},
                             {"x-dead-letter-strategy", {"at-least-once"}},
                             {"x-overflow", {"reject-publish"}}});  // which that strategy requires
           });
  }

  void bind(const std::string& exchange, const QueueBinding& binding) {
    amqp_queue_bind(broker_->get(), kChannel, to_amqp(binding.queue), to_amqp(exchange), to_amqp(binding.pattern),
                    amqp_empty_table);
    require("bind queue " + cite(binding.queue));
    report_(fmt::format("queue {} is bound to exchange {} with {}", cite(binding.queue), cite(exchange),
                        cite(binding.pattern)));
  }

 private:
  void declare_quorum(const std::string& name, int passive, HeaderTable arguments) {
    arguments.push_back({"x-queue-type", {"quorum"}});
    amqp_queue_declare(broker_->get(), kChannel, to_amqp(name), passive, 1, 0, 0, AmqpTable{arguments}.get());
  }

  /// Asks first, because declaring an object that exists with other arguments is an error.
  void ensure(const std::string& object, std::string_view kind, const std::function<void(int passive)>& declare) {
    declare(1);
    if (!broker_->refusal()) return report_(object + " exists");
    declare(0);
    require("declare " + object);
    report_(fmt::format("created {} ({})", object, kind));
  }

  void require(const std::string& action) {
    if (const auto refused = broker_->refusal()) {
      throw Error{Fault::config, fmt::format("RabbitMQ refused to {}: {}", action, refused->text),
                  "use a broker user with configure, read and write permission, or leave the broker to its owner with "
                  "`init --only postgres`"};
    }
  }

  std::unique_ptr<BrokerConnection> broker_;
  const std::function<void(const std::string&)>& report_;
};

}  // namespace

void declare_topology(const BrokerConfig& config, const std::optional<std::string>& exchange,
                      const std::vector<QueueBinding>& bindings,
                      const std::function<void(const std::string&)>& report) {
  Declarer declare{config, report};
  // The default exchange can be neither declared nor bound.
  const bool named = exchange && !exchange->empty();
  if (named) declare.exchange(*exchange);
  for (const auto& binding : bindings) {
    declare.queue(binding.queue);
    if (named) {
      declare.bind(*exchange, binding);
    } else {
      report("the default exchange has no bindings: a message reaches this queue if its routing key is " +
             cite(binding.queue));
    }
  }
}

void require_queues(const BrokerConfig& config, const std::vector<std::string>& queues) {
  const auto broker = BrokerConnection::open(config);
  for (const auto& queue : queues) {
    amqp_queue_declare(broker->get(), kChannel, to_amqp(queue), 1, 0, 0, 0, amqp_empty_table);
    if (broker->refusal().value_or(Closure{}).code != AMQP_NOT_FOUND) continue;
    throw Error{Fault::config, fmt::format("RabbitMQ at {} has no queue {}", broker->name(), cite(queue)),
                "correct --to-queue, or declare the queue first"};
  }
}

}  // namespace outbox
