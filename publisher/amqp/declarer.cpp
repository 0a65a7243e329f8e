#include "publisher/amqp/declarer.h"

#include <fmt/core.h>

#include "base/text.h"
#include "publisher/amqp/frames.h"
#include "publisher/amqp/topology.h"

namespace outbox {

bool Declarer::succeeded(const std::string& action, std::uint16_t expected) {
  const auto refused = broker_->refusal();
  if (!refused || refused->code == expected) return !refused;
  const auto cause = fmt::format("RabbitMQ refused to {}: {}", action, refused->text);
  if (refused->code != AMQP_ACCESS_REFUSED)
    throw Error{Fault::config, cause, "choose another name, or remove what is in the way"};
  throw NotPermitted{Fault::config, cause,
                     "use a broker user with configure, read and write permission, or leave the broker to its owner "
                     "with `init --only postgres`"};
}

// From RabbitMQ 4.2.6, even that takes the configure permission.
bool Declarer::found(const std::string& action) try {
  return succeeded(action, AMQP_NOT_FOUND);
} catch (NotPermitted& refusal) {
  refusal.was_only_looking = true;
  throw;
}

bool Declarer::has_exchange(const std::string& name) try {
  if (new_exchanges_.contains(name)) return true;
  amqp_exchange_declare(broker_->get(), kChannel, to_amqp(name), to_amqp("topic"), 1, 1, 0, 0, amqp_empty_table);
  return found("declare exchange " + cite(name));
} catch (const NotPermitted&) {
  if (broker_->refusal_of_a_publish(name)) throw;
  return true;
}

std::optional<std::uint32_t> Declarer::depth_of(const std::string& queue) {
  if (new_queues_.contains(queue)) return 0;
  const auto* answer = amqp_queue_declare(broker_->get(), kChannel, to_amqp(queue), 1, 1, 0, 0, amqp_empty_table);
  if (!found("declare queue " + cite(queue))) return std::nullopt;
  return answer->message_count;
}

bool Declarer::matches(const Queue& queue) {
  if (new_queues_.contains(queue.name)) return true;
  amqp_queue_declare(broker_->get(), kChannel, to_amqp(queue.name), 0, 1, 0, 0, AmqpTable{queue.arguments}.get());
  return succeeded("declare queue " + cite(queue.name), AMQP_PRECONDITION_FAILED);
}

void Declarer::declare(const Exchange& exchange) {
  amqp_exchange_declare(broker_->get(), kChannel, to_amqp(exchange.name), to_amqp(exchange.type), 0, 1, 0, 0,
                        AmqpTable{exchange.arguments}.get());
  succeeded("declare exchange " + cite(exchange.name));
}

void Declarer::declare(const Queue& queue) {
  amqp_queue_declare(broker_->get(), kChannel, to_amqp(queue.name), 0, 1, 0, 0, AmqpTable{queue.arguments}.get());
  succeeded("declare queue " + cite(queue.name));
}

bool Declarer::ensure(const Exchange& exchange) {
  if (has_exchange(exchange.name)) return false;
  new_exchanges_.insert(exchange.name);
  if (!is_dry_run) declare(exchange);
  report(fmt::format("{} exchange {} (durable, {})", is_dry_run ? "would create" : "created", cite(exchange.name),
                     exchange.type));
  return true;
}

bool Declarer::ensure(const Queue& queue) {
  if (depth_of(queue.name)) return false;
  new_queues_.insert(queue.name);
  if (!is_dry_run) declare(queue);
  report(fmt::format("{} queue {} ({})", is_dry_run ? "would create" : "created", cite(queue.name), queue.description));
  return true;
}

void Declarer::insist_on(const Exchange& exchange) {
  ensure(exchange);
  try {
    if (!new_exchanges_.contains(exchange.name)) declare(exchange);
  } catch (const NotPermitted&) {
    return;
  }
}

void Declarer::insist_on(const Queue& queue) {
  ensure(queue);
  try {
    if (!new_queues_.contains(queue.name)) declare(queue);
  } catch (const NotPermitted&) {
    return;
  }
}

bool Declarer::try_bind(const std::string& queue, const std::string& exchange, const std::string& key,
                        const HeaderTable& arguments) {
  if (is_dry_run) return depth_of(queue).has_value();
  amqp_queue_bind(broker_->get(), kChannel, to_amqp(queue), to_amqp(exchange), to_amqp(key),
                  AmqpTable{arguments}.get());
  return succeeded("bind queue " + cite(queue), AMQP_NOT_FOUND);
}

void Declarer::bind(const std::string& queue, const std::string& exchange, const std::string& key,
                    const HeaderTable& arguments) {
  if (try_bind(queue, exchange, key, arguments)) return;
  throw Error{Fault::temporary, fmt::format("queue {} or exchange {} has just gone", cite(queue), cite(exchange)),
              "repeat this command"};
}

void Declarer::bind_exchange(const std::string& destination, const std::string& source, const std::string& key) {
  if (is_dry_run) return;
  amqp_exchange_bind(broker_->get(), kChannel, to_amqp(destination), to_amqp(source), to_amqp(key), amqp_empty_table);
  succeeded("bind exchange " + cite(destination));
}

HeaderTable quorum_arguments(const std::string& owner, std::int64_t delivery_limit) {
  return {{"x-delivery-limit", {delivery_limit}},
          {"x-dead-letter-exchange", {""}},
          {"x-dead-letter-routing-key", {dead_letters_of(owner).name}},
          {"x-dead-letter-strategy", {"at-least-once"}},
          {"x-overflow", {"reject-publish"}},  // which that strategy requires
          {"x-queue-type", {"quorum"}}};
}

// RabbitMQ 4 would otherwise discard a dead letter that has been looked at 20 times.
Declarer::Queue dead_letters_of(const std::string& owner) {
  return {owner + std::string{kDeadLetterSuffix},
          "quorum",
          {{"x-delivery-limit", {kNoDeliveryLimit}}, {"x-queue-type", {"quorum"}}}};
}

}  // namespace outbox
