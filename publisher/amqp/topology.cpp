#include "publisher/amqp/topology.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "publisher/amqp/declarer.h"

namespace outbox {
namespace {

constexpr std::int64_t kDeliveryLimit = 10;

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

/// The dead-letter queue comes first, and only with a new queue: an existing one cannot be given arguments.
void declare_queue(Declarer& declarer, const std::string& name) {
  if (declarer.depth_of(name)) return declarer.report(fmt::format("queue {} exists", cite(name)));
  const auto dead = dead_letters_of(name);
  const auto arguments = quorum_arguments(name, kDeliveryLimit);
  declarer.ensure(dead);
  declarer.ensure(Declarer::Queue{
      name, fmt::format("quorum; a message goes to {} after {} redeliveries", cite(dead.name), kDeliveryLimit),
      arguments});
  declarer.report("a consumer that declares it again must make it durable, with the arguments " + as_json(arguments));
}

void refuse_binding_a_partition(Declarer& declarer, const std::string& queue, const Subscribers& subscribers) {
  const auto whole = whole_of(queue);
  if (!whole) return;
  if (std::ranges::count(subscribers.partitioned, *whole, &PartitionedQueue::name) == 0 &&
      !declarer.depth_of(refuser_of(*whole)))
    return;
  throw Error{Fault::config, fmt::format("queue {} is one partition, and would get the keys of all", cite(queue)),
              fmt::format("give the pattern to {} with --partitioned-queue", cite(*whole))};
}

}  // namespace

void declare_topology(const BrokerConfig& config, const std::optional<std::string>& exchange,
                      const Subscribers& subscribers, const Destination::Report& report) {
  Declarer declarer{BrokerConnection::open(config), report};
  for (const auto& queue : subscribers.partitioned) std::ignore = count_partitions(declarer, queue);  // before a change
  for (const auto& binding : subscribers.queues) refuse_binding_a_partition(declarer, binding.queue, subscribers);
  // The default exchange can be neither declared nor bound.
  const bool named = exchange && !exchange->empty();
  if (named && !declarer.ensure(Declarer::Exchange{*exchange, "topic"}))
    report(fmt::format("exchange {} exists", cite(*exchange)));
  for (const auto& queue : subscribers.partitioned) declare_partitions(declarer, queue, exchange.value());
  std::vector<std::string> missing;
  for (const auto& [queue, pattern, owner] : subscribers.queues) {
    if (owner == QueueBinding::Owner::relay) declare_queue(declarer, queue);
    if (!named) {
      report("the default exchange has no bindings: a message reaches this queue if its routing key is " + cite(queue));
    } else if (declarer.try_bind(queue, *exchange, pattern)) {
      report(fmt::format("queue {} is bound to exchange {} with {}", cite(queue), cite(*exchange), cite(pattern)));
    } else {
      missing.push_back(cite(queue));
    }
  }
  if (missing.empty()) return;
  throw Error{Fault::config, fmt::format("--bind: RabbitMQ has no queue {}; all else is set up", join(missing, ", ")),
              "start the consumer that declares it, and repeat this command"};
}

// All the streams come before the first binding, so that a relay can tell a list that is not whole yet.
void declare_super_stream(const BrokerConfig& config, const std::string& name,
                          const std::vector<std::string>& partitions, const HeaderTable& arguments,
                          const Destination::Report& report) {
  Declarer declarer{BrokerConnection::open(config), report};
  declarer.insist_on(Declarer::Exchange{name, "direct", {{"x-super-stream", {true}}}});
  for (const auto& partition : partitions) declarer.ensure(Declarer::Queue{partition, "an empty stream", arguments});
  for (std::int64_t index = 0; const auto& partition : partitions) {
    declarer.bind(partition, name, std::to_string(index), {{"x-stream-partition-order", {index}}});
    ++index;
  }
}

}  // namespace outbox
