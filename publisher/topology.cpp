#include "publisher/topology.h"

#include <fmt/core.h>

#include "base/error.h"
#include "base/text.h"
#include "publisher/connection.h"
#include "publisher/header_table.h"

namespace outbox {
namespace {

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

  void queue(const std::string& name) {
    const HeaderTable arguments{{"x-queue-type", {"quorum"}}};
    ensure("queue " + cite(name), "quorum", [&](int passive) {
      amqp_queue_declare(broker_->get(), kChannel, to_amqp(name), passive, 1, 0, 0, AmqpTable{arguments}.get());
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

}  // namespace outbox
