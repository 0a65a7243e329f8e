#include "publisher/amqp/chosen_queues.h"

#include <fmt/core.h>

#include "base/text.h"
#include "publisher/amqp/connection.h"
#include "publisher/amqp/partitioned_queue.h"

namespace outbox {
namespace {

std::optional<Closure> refusal_of_a_look(BrokerConnection& broker, const std::string& queue) {
  amqp_queue_declare(broker.get(), kChannel, to_amqp(queue), 1, 0, 0, 0, amqp_empty_table);
  return broker.refusal();
}

// A user may be allowed only one of the two questions.
bool is_partitioned(BrokerConnection& broker, const std::string& name) {
  const auto exchange = router_of(name);
  return exchange.size() <= kLongestAmqpName &&
         (!broker.refusal_of_a_publish(exchange) || !refusal_of_a_look(broker, refuser_of(name)));
}

void refuse_single_partition(BrokerConnection& broker, const std::string& name) {
  const auto whole = whole_of(name);
  if (!whole || !is_partitioned(broker, *whole)) return;
  throw Error{Fault::config, fmt::format("--to-queue {} is one partition, and would get the keys of all", cite(name)),
              fmt::format("name {}, so that each event goes to its own", cite(*whole))};
}

}  // namespace

std::set<std::string> look_up_chosen_queues(const BrokerConfig& config, const std::vector<std::string>& names) {
  const auto broker = BrokerConnection::open(config);
  std::set<std::string> partitioned;
  for (const auto& name : names) {
    refuse_single_partition(*broker, name);
    const auto refused = refusal_of_a_look(*broker, name);
    if (is_partitioned(*broker, name)) {
      partitioned.insert(name);
      if (refused) continue;
      throw Error{Fault::config, fmt::format("--to-queue {} is both a queue and a partitioned queue", cite(name)),
                  "delete the one that is no longer read"};
    }
    if (!refused || refused->code != AMQP_NOT_FOUND) continue;
    throw Error{Fault::config, fmt::format("RabbitMQ at {} has no queue {}", broker->name(), cite(name)),
                "correct --to-queue, or declare the queue first"};
  }
  return partitioned;
}

}  // namespace outbox
