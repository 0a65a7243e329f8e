#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <map>

#include "bench/amqp_link.h"
#include "bench/scenarios.h"

namespace outbox::bench {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kEvents = 3000;

struct Percentiles {
  double p50 = 0;
  double p99 = 0;
  double events_a_second = 0;
};

std::int64_t microseconds_now() { return test::Clock::now().time_since_epoch() / 1us; }

/// Milliseconds from sending each event's one-statement transaction to its arrival, at 1,000 events a second.
Percentiles write_and_consume(Stage& stage, const std::function<void(const EventRow&)>& after_commit) {
  AmqpLink consumer{stage.broker.url(stage.name)};
  consumer.subscribe("bench");
  auto arrivals = std::async(std::launch::async, [&] {
    std::vector<double> delays;
    while (delays.size() < kEvents) {
      const auto [number, sent] = consumer.receive();
      delays.push_back(static_cast<double>(microseconds_now() - sent) / 1000);
      if (number != delays.size()) throw std::runtime_error("a message is missing or out of place");
    }
    return delays;
  });
  const auto start = test::Clock::now();
  auto due = start;
  for (std::size_t number = 1; number <= kEvents; ++number) {
    std::this_thread::sleep_until(due += 1ms);
    const EventRow row{"6f1b7f0e-0000-4000-8000-000000000000", "1",
                       fmt::format(R"({{"n": {}, "t": {}, "pad": "{:x<210}"}})", number, microseconds_now(), "")};
    stage.sql(fmt::format("{} VALUES ('order', '1', 'placed', '{}')", test::kInsertEvents, row.payload));
    after_commit(row);
  }
  const std::chrono::duration<double> writing = test::Clock::now() - start;
  auto delays = arrivals.get();
  std::ranges::sort(delays);
  return {delays[kEvents / 2], delays[kEvents * 99 / 100], kEvents / writing.count()};
}

Percentiles through(Stage& stage, const std::string& way) {
  stage.write({});
  stage.reset_queue("classic");
  stage.amqp_url = stage.broker.url(stage.name);
  if (way == "direct") {
    AmqpLink publisher{stage.amqp_url};
    return write_and_consume(stage, [&](const EventRow& row) {
      publisher.publish(row);
      publisher.await_confirms(1000);
    });
  }
  stage.rewind(way);
  auto& relay = stage.start();
  const auto percentiles = write_and_consume(stage, [](const EventRow&) {});
  relay.stop();
  return percentiles;
}

}  // namespace

double median_latency(Stage& stage, const std::string& plugin) { return through(stage, plugin).p50; }

void latency(Stage& stage, Report& report, int rounds) {
  Strings ways{"direct", "pgoutput", "wal2json"};
  for (int round = 0; round < rounds; ++round, std::ranges::rotate(ways, ways.begin() + 1)) {
    std::map<std::string, Percentiles> results;
    for (const auto& way : ways) results[way] = through(stage, way);
    for (const auto& [way, result] : results) {
      report.add("Latency p50, " + way, "ms", result.p50);
      if (way != "direct")
        report.add("Latency p50, " + way, "× direct", result.p50 / results["direct"].p50, {.at_most = 1.5});
      report.add("Latency p99, " + way, "ms", result.p99);
      report.add("Latency, rate that the writer reached", "a second", result.events_a_second);
    }
  }
}

}  // namespace outbox::bench
