// What partitions cost the relay and the broker, and what they give consumers.
#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <map>

#include "base/partition_hash.h"
#include "bench/amqp_link.h"
#include "bench/scenarios.h"
#include "bench/stream_link.h"

namespace outbox::bench {
namespace {

using namespace std::chrono_literals;
using test::operator+;

/// The numbers of the events that each partition has to get. Event n is of aggregate n.
std::vector<std::vector<std::uint64_t>> shares_of(const Stage& stage, std::uint32_t modulus, std::uint32_t count) {
  std::vector<std::vector<std::uint64_t>> shares(count);
  for (std::uint64_t number = 1; number <= static_cast<std::uint64_t>(stage.events()); ++number)
    shares[partition_hash(std::to_string(number)) % modulus % count].push_back(number);
  return shares;
}

void declare(Stage& stage, const Strings& flags, std::uint32_t count) {
  const auto outcome = stage.command(Strings{"init", "--only", "amqp", "--partitions", std::to_string(count)} + flags);
  if (outcome.status != 0) throw std::runtime_error(outcome.err);
}

void require_next(std::uint64_t received, std::uint64_t expected) {
  if (received != expected) throw std::runtime_error("a message is missing or out of place");
}

/// With 0 partitions it is a plain stream.
Cost into_super_stream(Stage& stage, std::uint32_t count) {
  const std::string name = count == 0 ? "bench" : "parts";
  const auto url = stage.broker.stream_url(stage.name);
  stage.reset_queue("stream");
  stage.destination = {"--stream-url", url, "--stream", name};
  if (count > 0) declare(stage, {"--amqp", stage.broker.url(stage.name)}, count);
  const auto cost = stage.relay("pgoutput", stage.broker.url(stage.name));
  stage.destination.clear();
  for (int index = 0; const auto& share : shares_of(stage, std::max(count, 1U), std::max(count, 1U))) {
    const auto partition = count == 0 ? name : fmt::format("{}-{}", name, index++);
    StreamLink consumer{url};
    consumer.subscribe(partition);
    for (const auto number : share) require_next(consumer.receive().first, number);
    if (count > 0) stage.broker.api("DELETE", fmt::format("queues/{}/{}", stage.name, partition));
  }
  if (count > 0) stage.broker.api("DELETE", fmt::format("exchanges/{}/{}", stage.name, name));
  return cost;
}

struct Passage {
  Cost relay;
  Cost consumers;
};

/// Fills a partitioned queue, and then has a consumer for each partition work through it. Without `work`, they take it
/// in bulk.
Passage through_partitions(Stage& stage, std::uint32_t count, std::chrono::milliseconds work) {
  const auto url = stage.amqp_url = stage.broker.url(stage.name);
  const Strings exchange = {"--exchange", "split"};
  declare(stage, exchange + Strings{"--partitioned-queue", "parts=#"}, count);
  const auto shares = shares_of(stage, kBuckets, count);
  const auto consume = [&](std::uint32_t index) {
    const auto queue = fmt::format("parts.{}", index);
    AmqpLink consumer{url};
    work > 0ms ? consumer.subscribe_one_at_a_time(queue) : consumer.subscribe(queue);
    for (const auto number : shares[index]) {
      require_next(consumer.receive().first, number);
      if (work == 0ms) continue;
      std::this_thread::sleep_for(work);
      consumer.acknowledge();
    }
  };
  const Passage passage{stage.relay("pgoutput", url, exchange), measure([&] {
                          std::vector<std::future<void>> consumers;
                          consumers.reserve(count);
                          for (std::uint32_t index = 0; index < count; ++index)
                            consumers.push_back(std::async(std::launch::async, consume, index));
                          for (auto& consumer : consumers) consumer.get();
                        })};
  for (std::uint32_t index = 0; index < count; ++index)
    stage.broker.api("DELETE", fmt::format("queues/{}/parts.{}", stage.name, index));
  return passage;
}

/// By the number of partitions, in an order that changes with the round.
std::map<std::uint32_t, Cost> in_turns(std::vector<std::uint32_t> counts, int round,
                                       const std::function<Cost(std::uint32_t)>& drain) {
  std::ranges::rotate(counts, counts.begin() + round % std::ssize(counts));
  std::map<std::uint32_t, Cost> costs;
  for (const auto count : counts) costs[count] = drain(count);
  return costs;
}

}  // namespace

void partitioned_streams(Stage& stage, Report& report, int rounds) {
  stage.write({200'000});
  for (int round = 0; round < rounds; ++round) {
    auto costs = in_turns({0, 3, 16}, round, [&](std::uint32_t count) { return into_super_stream(stage, count); });
    report.add("Plain stream", "a second", stage.events() / costs[0].seconds);
    for (const auto count : {3U, 16U}) {
      const auto name = fmt::format("Super stream of {}", count);
      report.add(name, "× a plain stream", costs[0].seconds / costs[count].seconds, {.at_least = 0.8});
      report.add(name, "µs of CPU an event", costs[count].cpu_seconds / stage.events() * 1e6);
      report.add(name, "MiB", costs[count].peak_mebibytes, {.at_most = 48});
    }
  }
}

void partitioned_queues(Stage& stage, Report& report, int rounds) {
  stage.write({30'000});
  for (int round = 0; round < rounds; ++round) {
    auto costs = in_turns({0, 4, 16}, round, [&](std::uint32_t count) {
      if (count > 0) return through_partitions(stage, count, 0ms).relay;
      stage.reset_queue("quorum");
      const auto cost = stage.relay("pgoutput", stage.broker.url(stage.name));
      stage.verify_queue();
      return cost;
    });
    report.add("One quorum queue", "a second", stage.events() / costs[0].seconds);
    for (const auto count : {4U, 16U})
      report.add(fmt::format("Partitioned queue of {}", count), "× one quorum queue",
                 costs[0].seconds / costs[count].seconds);
  }
  stage.write({1'000});
  for (int round = 0; round < rounds; ++round) {
    auto costs =
        in_turns({1, 4}, round, [&](std::uint32_t count) { return through_partitions(stage, count, 5ms).consumers; });
    report.add("One consumer that takes 5 ms an event", "a second", stage.events() / costs[1].seconds);
    report.add("Four such consumers", "× one", costs[1].seconds / costs[4].seconds, {.at_least = 3});
  }
}

}  // namespace outbox::bench
