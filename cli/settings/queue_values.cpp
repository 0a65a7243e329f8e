#include "cli/settings/queue_values.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/partition_hash.h"
#include "base/text.h"
#include "cli/settings/values.h"

namespace outbox::values {
namespace {

/// The name has to leave room for `suffix`.
std::pair<std::string, std::string> queue_and_pattern(const std::string& text, std::string_view suffix) {
  const auto [queue, pattern] = pair(text, "NAME=PATTERN, such as orders='order.#'");
  if (pattern.size() > kLongestAmqpName) refuse(pattern, "within AMQP's 255 bytes");
  return {name(queue, kLongestAmqpName - suffix.size()), pattern};
}

}  // namespace

void add_binding(Settings& settings, const std::string& text, QueueBinding::Owner owner) {
  const auto [queue, pattern] = queue_and_pattern(text, owner == QueueBinding::Owner::relay ? kDeadLetterSuffix : "");
  settings.init.subscribers.queues.push_back({queue, pattern, owner});
}

void add_partitioned_queue(Settings& settings, const std::string& text) {
  const auto [queue, pattern] = queue_and_pattern(text, kPartitionsSuffix);
  auto& all = settings.init.subscribers.partitioned;
  auto found = std::ranges::find(all, queue, &PartitionedQueue::name);
  if (found == all.end()) found = all.insert(found, {queue});
  found->patterns.push_back(pattern);
}

void set_partitions(Settings& settings, const std::string& text) {
  if (text.empty()) return;
  const auto [queue, digits] =
      text.find('=') == std::string::npos ? std::pair{std::string{}, text} : pair(text, "COUNT or NAME=COUNT");
  const auto count = number(digits, 1, kBuckets);
  const auto earlier = settings.init.partitions.try_emplace(queue, count).first->second;
  if (earlier == count) return;
  throw Error{Fault::config, fmt::format("it is both {} and {}", earlier, count),
              "give each queue its own number, as in --partitions billing=8"};
}

void add_chosen_queue(Settings& settings, const std::string& text) {
  const auto [queue, pattern] = pair(text, "NAME=PATTERN, such as ship='order.*'");
  auto& all = settings.mapping.to_queues;
  auto found = std::ranges::find(all, queue, [](const auto& each) { return each.first; });
  if (found == all.end()) found = all.insert(found, {name(queue, kLongestAmqpName), {}});
  if (all.size() > 1000) refuse(queue, "among the first 1000 queues, which are all that one command can serve");
  found->second.push_back(pattern);
}

}  // namespace outbox::values
