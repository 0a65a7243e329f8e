#include "publisher/amqp/topology.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "publisher/amqp/declarer.h"
#include "publisher/amqp/known_bindings.h"
#include "telemetry/log.h"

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

/// The dead-letter queue comes first. A queue that exists cannot be given arguments, so it may have none.
void declare_queue(Declarer& declarer, const std::string& name) {
  const auto dead = dead_letters_of(name);
  if (declarer.depth_of(name)) {
    if (lacks_dead_letter_queue(declarer, name)) declarer.ensure(dead);
    declarer.report(fmt::format("queue {} exists", cite(name)));
    return;
  }
  const auto arguments = quorum_arguments(name, kDeliveryLimit);
  declarer.ensure(dead);
  declarer.ensure(Declarer::Queue{
      name, fmt::format("quorum; a message goes to {} after {} redeliveries", cite(dead.name), kDeliveryLimit),
      arguments});
  declarer.report("a consumer that declares it again must make it durable, with the arguments " + as_json(arguments));
}

void refuse_binding_a_partition(Declarer& declarer, const std::string& queue, const Subscribers& subscribers) try {
  const auto whole = whole_of(queue);
  if (!whole) return;
  if (std::ranges::count(subscribers.partitioned, *whole, &PartitionedQueue::name) == 0 &&
      !declarer.depth_of(refuser_of(*whole)))
    return;
  throw Error{Fault::config, fmt::format("queue {} is one partition, and would get the keys of all", cite(queue)),
              fmt::format("give the pattern to {} with --partitioned-queue", cite(*whole))};
} catch (const NotPermitted&) {
  return;  // then it cannot bind one either
}

/// Gives one exchange its subscribers.
class Subscriptions {
 public:
  Subscriptions(Declarer& declarer, const DestinationRecord& record, std::string exchange)
      : declarer_(declarer), known_(record), exchange_(std::move(exchange)) {}

  void add(const PartitionedQueue& queue) {
    for (const auto& pattern : queue.patterns) {
      subscribe("partitioned queue", queue.name, pattern, [&] {
        declare_partitions(declarer_, queue, exchange_, pattern);
        return true;
      });
    }
  }

  void add(const QueueBinding& binding) {
    subscribe("queue", binding.queue, binding.pattern, [&] {
      if (binding.owner == QueueBinding::Owner::relay) declare_queue(declarer_, binding.queue);
      return declarer_.try_bind(binding.queue, exchange_, binding.pattern);
    });
  }

  void finish() const {
    known_.save();
    if (missing_.empty()) return;
    throw Error{Fault::config, fmt::format("--bind: RabbitMQ has no queue {}", join(missing_, " nor ")),
                "start the consumer that declares it, and repeat this command"};
  }

 private:
  /// `bind` is false if there is no such queue.
  void subscribe(std::string_view kind, const std::string& queue, const std::string& pattern,
                 const std::function<bool()>& bind) {
    const auto subject = fmt::format("{} {}", kind, cite(queue));
    const auto object = fmt::format("to exchange {} with {}", cite(exchange_), cite(pattern));
    const bool is_known = known_.has(queue, exchange_, pattern);
    const auto created_before = declarer_.created();
    try {
      if (!bind()) return missing_.push_back(cite(queue));
    } catch (const NotPermitted& refusal) {
      // The relay's own user may repeat an init in which nothing is new.
      if (declarer_.created() > created_before) throw;
      if (is_known) return declarer_.report(fmt::format("an earlier init has bound {} {}", subject, object));
      if (refusal.was_only_looking || known_.has_any_of(queue)) throw;
      log::warning("{} exists, but this user may not make sure that it is bound {}", subject, object);
      return;
    }
    if (!declarer_.is_dry_run) {
      declarer_.report(fmt::format("{} is bound {}", subject, object));
    } else if (!is_known || declarer_.created() > created_before) {
      declarer_.report(fmt::format("would bind {} {}", subject, object));
    } else {
      declarer_.report(
          fmt::format("an earlier init has bound {} {}; AMQP cannot show that, so init repeats it", subject, object));
    }
    known_.add(queue, exchange_, pattern);
  }

  Declarer& declarer_;
  KnownBindings known_;
  std::string exchange_;
  std::vector<std::string> missing_;
};

}  // namespace

bool lacks_dead_letter_queue(Declarer& declarer, const std::string& queue) try {
  return !declarer.depth_of(dead_letters_of(queue).name) &&
         declarer.matches({queue, "", quorum_arguments(queue, kDeliveryLimit)});
} catch (const NotPermitted&) {
  return false;
}

void declare_topology(const TopologyConfig& config, const std::optional<std::string>& exchange,
                      const Destination::Report& report) {
  const auto& subscribers = config.subscribers;
  Declarer declarer{BrokerConnection::open(config.broker), report, config.is_dry_run};
  for (const auto& queue : subscribers.partitioned) std::ignore = count_partitions(declarer, queue);  // before a change
  for (const auto& binding : subscribers.queues) refuse_binding_a_partition(declarer, binding.queue, subscribers);
  // The default exchange can be neither declared nor bound.
  if (!exchange || exchange->empty()) {
    for (const auto& [queue, pattern, owner] : subscribers.queues) {
      if (owner == QueueBinding::Owner::relay) declare_queue(declarer, queue);
      report("the default exchange has no bindings: a message reaches this queue if its routing key is " + cite(queue));
    }
    return;
  }
  if (!declarer.ensure(Declarer::Exchange{*exchange, "topic"}))
    report(fmt::format("exchange {} exists", cite(*exchange)));
  if (subscribers.empty()) return;
  Subscriptions subscriptions{declarer, config.record, *exchange};
  for (const auto& queue : subscribers.partitioned) subscriptions.add(queue);
  for (const auto& binding : subscribers.queues) subscriptions.add(binding);
  subscriptions.finish();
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
