#include "publisher/amqp/check.h"

#include <fmt/core.h>

#include "base/suggestion.h"
#include "base/text.h"
#include "publisher/amqp/declarer.h"
#include "publisher/broker/permission.h"

namespace outbox {
namespace {

void require_writable(BrokerConnection& broker, const std::string& exchange) {
  const auto refused = broker.refusal_of_a_publish(exchange);
  // Topic permissions go by routing key, and this one was made up.
  if (!refused || refused->text.find("access to topic") != std::string::npos) return;
  if (refused->code == AMQP_NOT_FOUND) throw broker.no_such_exchange(exchange);
  throw Error{Fault::config, refused->text, Permission{}.command("VHOST", exchange.empty() ? "amq.default" : exchange)};
}

std::string look_for(Declarer& declarer, const QueueBinding& binding) try {
  const auto name = cite(binding.queue);
  if (declarer.depth_of(binding.queue)) {
    if (binding.owner != QueueBinding::Owner::relay || !lacks_dead_letter_queue(declarer, binding.queue))
      return name + " exists; AMQP does not show its bindings";
    throw Error{Fault::config, fmt::format("the dead-letter queue of {} does not exist", name),
                "run " + suggest("init --only amqp")};
  }
  throw Error{Fault::config, fmt::format("queue {} does not exist, so it gets no events", name),
              binding.owner == QueueBinding::Owner::relay
                  ? fmt::format("run {}, and replay what it has missed", suggest("init --only amqp"))
                  : "start the consumer that declares it, and run " + suggest("init --only amqp")};
} catch (const NotPermitted&) {
  return cite(binding.queue) + " was not looked for, since the user may not configure it";
}

}  // namespace

void check_broker(const BrokerConfig& config, const std::set<std::optional<std::string>>& exchanges,
                  const Subscribers& subscribers, Findings& findings) {
  const auto first = findings.size();
  std::unique_ptr<BrokerConnection> broker;
  for (const auto& address : config.addresses) {
    examine(findings, "amqp", [&] {
      broker = std::make_unique<BrokerConnection>(address, config);
      return "logged in to " + broker->name();
    });
  }
  // Every address has failed, and the findings say why.
  if (!broker) return;
  soften(std::span{findings}.subspan(first));  // one node is enough to run
  for (const auto& exchange : exchanges) {
    examine(findings, "exchange", [&] {
      if (!exchange) return std::string{"not tried, since rows choose theirs"};
      require_writable(*broker, *exchange);
      return cite(*exchange) + " exists, and the user may write to it";
    });
  }
  Declarer declarer{std::move(broker), {}};
  std::set<std::string> seen;
  for (const auto& binding : subscribers.queues) {
    if (seen.insert(binding.queue).second) examine(findings, "queue", [&] { return look_for(declarer, binding); });
  }
  for (const auto& queue : subscribers.partitioned) check_partitions(declarer, queue, findings);
}

}  // namespace outbox
