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

/// For arguments that are text or whole numbers.
std::string as_json(const HeaderTable& arguments) {
  std::vector<std::string> members;
  members.reserve(arguments.size());
  for (const auto& [name, value] : arguments) {
    const auto* text = std::get_if<std::string>(&value.content);
    members.push_back(json_string(name) + ": " +
                      (text != nullptr ? json_string(*text) : std::to_string(std::get<std::int64_t>(value.content))));
  }
  return "{" + join(members, ", ") + "}";
}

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
    const HeaderTable arguments{{"x-delivery-limit", {kDeliveryLimit}},
                                {"x-dead-letter-exchange", {""}},
                                {"x-dead-letter-routing-key", {dead}},
                                {"x-dead-letter-strategy", {"at-least-once"}},
                                {"x-overflow", {"reject-publish"}},  // which that strategy requires
                                {"x-queue-type", {"quorum"}}};
    const bool created =
        ensure("queue " + cite(name),
               fmt::format("quorum; a message goes to {} after {} redeliveries", cite(dead), kDeliveryLimit),
               [&](int passive) {
                 if (passive == 0) {
                   // RabbitMQ 4 would otherwise discard a dead letter that has been looked at 20 times.
                   ensure("queue " + cite(dead), "quorum", [&](int ask) {
                     declare_queue(dead, ask, {{"x-delivery-limit", {kNoDeliveryLimit}}, {"x-queue-type", {"quorum"}}});
                   });
                 }
                 declare_queue(name, passive, arguments);
               });
    if (created)
      report_("a consumer that declares it again must make it durable, with the arguments " + as_json(arguments));
  }

  /// False if there is no such queue.
  [[nodiscard]] bool bind(const std::string& exchange, const QueueBinding& binding) {
    amqp_queue_bind(broker_->get(), kChannel, to_amqp(binding.queue), to_amqp(exchange), to_amqp(binding.pattern),
                    amqp_empty_table);
    const auto refused = broker_->refusal();
    if (refused && refused->code == AMQP_NOT_FOUND && binding.owner == QueueBinding::Owner::consumer) return false;
    require(refused, "bind queue " + cite(binding.queue));
    report_(fmt::format("queue {} is bound to exchange {} with {}", cite(binding.queue), cite(exchange),
                        cite(binding.pattern)));
    return true;
  }

 private:
  void declare_queue(const std::string& name, int passive, const HeaderTable& arguments) {
    amqp_queue_declare(broker_->get(), kChannel, to_amqp(name), passive, 1, 0, 0, AmqpTable{arguments}.get());
  }

  /// Asks first, because declaring an object that exists with other arguments is an error. True if it was created.
  bool ensure(const std::string& object, std::string_view kind, const std::function<void(int passive)>& declare) {
    declare(1);
    if (!broker_->refusal()) {
      report_(object + " exists");
      return false;
    }
    declare(0);
    require(broker_->refusal(), "declare " + object);
    report_(fmt::format("created {} ({})", object, kind));
    return true;
  }

  static void require(const std::optional<Closure>& refused, const std::string& action) {
    if (!refused) return;
    throw Error{Fault::config, fmt::format("RabbitMQ refused to {}: {}", action, refused->text),
                "use a broker user with configure, read and write permission, or leave the broker to its owner with "
                "`init --only postgres`"};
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
  std::vector<std::string> missing;
  for (const auto& binding : bindings) {
    if (binding.owner == QueueBinding::Owner::relay) declare.queue(binding.queue);
    if (!named) {
      report("the default exchange has no bindings: a message reaches this queue if its routing key is " +
             cite(binding.queue));
    } else if (!declare.bind(*exchange, binding)) {
      missing.push_back(cite(binding.queue));
    }
  }
  if (missing.empty()) return;
  throw Error{Fault::config, fmt::format("--bind: RabbitMQ has no queue {}; all else is set up", join(missing, ", ")),
              "start the consumer that declares it, and repeat this command"};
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
