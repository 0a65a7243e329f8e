#include "publisher/amqp/partitioned_queue.h"

#include <fmt/core.h>

#include "base/partition_hash.h"
#include "base/suggestion.h"
#include "base/text.h"
#include "publisher/amqp/declarer.h"

namespace outbox {
namespace {

// The last digits of the delivery limit are the number of partitions, so any one of them that is left tells that.
Declarer::Queue partition_of(const std::string& name, std::size_t index, std::size_t count) {
  auto arguments = quorum_arguments(name, kNoDeliveryLimit + static_cast<std::int64_t>(count));
  arguments.push_back({"x-single-active-consumer", {true}});
  return {fmt::format("{}.{}", name, index), "quorum, single active consumer", std::move(arguments)};
}

std::string unrouted_of(const std::string& name) { return name + ".unrouted"; }

/// For a user who may not compare arguments: up to the last that exists, if it may see that.
std::optional<std::size_t> visible_count(Declarer& declarer, const std::string& name) try {
  for (auto count = kBuckets; count > 0; --count) {
    if (declarer.depth_of(partition_of(name, count - 1, count).name)) return count;
  }
  return std::nullopt;
} catch (const NotPermitted&) {
  return std::nullopt;
}

std::optional<std::size_t> existing_count(Declarer& declarer, const PartitionedQueue& queue, std::size_t likely) try {
  const auto& name = queue.name;
  for (std::size_t index = 0; index < kBuckets; ++index) {
    if (!declarer.depth_of(partition_of(name, index, likely).name)) continue;
    if (declarer.matches(partition_of(name, index, likely))) return likely;
    for (auto count = index + 1; count <= kBuckets; ++count) {
      if (declarer.matches(partition_of(name, index, count))) return count;
    }
  }
  return std::nullopt;
} catch (const NotPermitted&) {
  return std::max(visible_count(declarer, queue.name), queue.partitions);
}

void declare_safety_net(Declarer& declarer, const std::string& name) {
  const auto unrouted = unrouted_of(name);
  declarer.ensure(
      Declarer::Queue{unrouted, "quorum; keeps a copy of what reaches no partition", dead_letters_of(name).arguments});
  declarer.insist_on(Declarer::Queue{
      refuser_of(name),
      "always empty; makes the relay keep what reaches no partition",
      {{"x-queue-type", {"classic"}}, {"x-max-length", {std::int64_t{0}}}, {"x-overflow", {"reject-publish"}}}});
  declarer.insist_on(Declarer::Exchange{unrouted, "fanout"});
}

std::vector<std::string> missing_parts(Declarer& declarer, const std::string& name, std::size_t count) {
  std::vector<std::string> queues;
  queues.reserve(count);
  for (std::size_t index = 0; index < count; ++index) queues.push_back(partition_of(name, index, count).name);
  queues.insert(queues.end(), {dead_letters_of(name).name, unrouted_of(name), refuser_of(name)});
  std::vector<std::string> missing;
  for (const auto& queue : queues) {
    if (!declarer.depth_of(queue)) missing.push_back("queue " + cite(queue));
  }
  for (const auto& exchange : {router_of(name), unrouted_of(name)}) {
    if (!declarer.has_exchange(exchange)) missing.push_back("exchange " + cite(exchange));
  }
  return missing;
}

std::string command_to_declare(const PartitionedQueue& queue, std::size_t count) {
  auto words = fmt::format("init --only amqp --partitions {}", count);
  for (const auto& pattern : queue.patterns)
    words += " --partitioned-queue " + shell_word(fmt::format("{}={}", queue.name, pattern));
  return suggested_command(words);
}

}  // namespace

std::optional<std::string> whole_of(const std::string& queue) {
  const auto dot = queue.rfind('.');
  if (dot == std::string::npos || dot + kPartitionsSuffix.size() > kLongestAmqpName) return std::nullopt;
  if (parse_integer<unsigned>(queue.substr(dot + 1)).value_or(kBuckets) >= kBuckets) return std::nullopt;
  return queue.substr(0, dot);
}

std::size_t count_partitions(Declarer& declarer, const PartitionedQueue& queue) {
  const auto wanted = queue.partitions.value_or(kUsualPartitions);
  const auto count = existing_count(declarer, queue, wanted).value_or(wanted);
  if (!queue.partitions || count == wanted) return count;
  throw Error{Fault::config,
              fmt::format("partitioned queue {} has {} partitions, and {} would put keys out of order",
                          cite(queue.name), count, wanted),
              fmt::format("give --partitions {}, or change the number as docs/partitions.md says", count)};
}

// No event comes in before it has somewhere to go.
void declare_partitions(Declarer& declarer, const PartitionedQueue& queue, const std::string& exchange,
                        const std::string& pattern) {
  const auto& name = queue.name;
  const auto count = count_partitions(declarer, queue);
  declarer.ensure(dead_letters_of(name));
  for (std::size_t index = 0; index < count; ++index) declarer.insist_on(partition_of(name, index, count));
  declare_safety_net(declarer, name);
  declarer.insist_on(Declarer::Exchange{router_of(name), "headers", {{"alternate-exchange", {unrouted_of(name)}}}});
  for (const auto& net : {unrouted_of(name), refuser_of(name)}) declarer.bind(net, unrouted_of(name), "");
  for (std::size_t bucket = 0; bucket < kBuckets; ++bucket) {
    declarer.bind(partition_of(name, bucket % count, count).name, router_of(name), "",
                  {{std::string{kBucketHeader}, {std::to_string(bucket)}}});
  }
  declarer.bind_exchange(router_of(name), exchange, pattern);
}

void check_partitions(Declarer& declarer, const PartitionedQueue& queue, Findings& findings) {
  const auto& name = queue.name;
  std::uint32_t unrouted = 0;
  examine(findings, "partitions", [&] {
    try {
      const auto count = count_partitions(declarer, queue);
      unrouted = declarer.depth_of(unrouted_of(name)).value_or(0);
      const auto missing = missing_parts(declarer, name, count);
      if (missing.empty())
        return fmt::format("{} has its {} partitions; AMQP does not show their bindings", cite(name), count);
      throw Error{Fault::config,
                  fmt::format("partitioned queue {} lacks {}{}", cite(name), missing.front(),
                              missing.size() > 1 ? fmt::format(" and {} more of its parts", missing.size() - 1) : ""),
                  command_to_declare(queue, count)};
    } catch (const NotPermitted&) {
      return fmt::format("{} was not looked at, since the user may not configure it", cite(name));
    }
  });
  if (unrouted == 0) return;
  findings.push_back(
      {"unrouted", Finding::Status::warning,
       fmt::format("queue {} has {} copies of events that reached no partition", cite(unrouted_of(name)), unrouted),
       "run init again, and then empty it as docs/partitions.md says"});
}

}  // namespace outbox
