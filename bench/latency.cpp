#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <map>

#include "bench/amqp_link.h"
#include "bench/scenarios.h"
#include "bench/stream_link.h"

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
template <typename Link>
Percentiles write_and_consume(Stage& stage, const std::string& url,
                              const std::function<void(const EventRow&)>& after_commit) {
  Link consumer{url};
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
    const EventRow row{"6f1b7f0e-0000-4000-8000-000000000000", std::to_string(number),
                       fmt::format(R"({{"n": {}, "t": {}, "pad": "{:x<210}"}})", number, microseconds_now(), "")};
    stage.sql(fmt::format("{} VALUES ('order', {}, 'placed', '{}')", test::kInsertEvents, number, row.payload));
    after_commit(row);
  }
  const std::chrono::duration<double> writing = test::Clock::now() - start;
  auto delays = arrivals.get();
  std::ranges::sort(delays);
  return {delays[kEvents / 2], delays[kEvents * 99 / 100], kEvents / writing.count()};
}

template <typename Link>
Percentiles through(Stage& stage, const std::string& url, const std::string& way) {
  stage.write({});
  if (way == "direct") {
    Link publisher{url};
    return write_and_consume<Link>(stage, url, [&](const EventRow& row) {
      publisher.publish(row);
      publisher.await_confirms(1000);
    });
  }
  stage.rewind(way);
  auto& relay = stage.start();
  const auto percentiles = write_and_consume<Link>(stage, url, [](const EventRow&) {});
  relay.stop();
  return percentiles;
}

Percentiles through_queue(Stage& stage, const std::string& way) {
  stage.reset_queue("classic");
  stage.amqp_url = stage.broker.url(stage.name);
  return through<AmqpLink>(stage, stage.amqp_url, way);
}

Percentiles through_stream(Stage& stage, const std::string& way) {
  stage.reset_queue("stream");
  stage.destination = stage.stream_flags();
  const auto percentiles = through<StreamLink>(stage, stage.broker.stream_url(stage.name), way);
  stage.destination.clear();
  return percentiles;
}

void compare_ways(Stage& stage, Report& report, int rounds, const std::string& title,
                  Percentiles (*through)(Stage&, const std::string&)) {
  Strings ways{"direct", "pgoutput", "wal2json"};
  for (int round = 0; round < rounds; ++round, std::ranges::rotate(ways, ways.begin() + 1)) {
    std::map<std::string, Percentiles> results;
    for (const auto& way : ways) results[way] = through(stage, way);
    for (const auto& [way, result] : results) {
      const auto median = fmt::format("{} p50, {}", title, way);
      report.add(median, "ms", result.p50);
      if (way != "direct") report.add(median, "× direct", result.p50 / results["direct"].p50, {.at_most = 1.5});
      report.add(fmt::format("{} p99, {}", title, way), "ms", result.p99);
      report.add(title + ", rate that the writer reached", "a second", result.events_a_second);
    }
  }
}

}  // namespace

double median_latency(Stage& stage, const std::string& plugin) { return through_queue(stage, plugin).p50; }

void latency(Stage& stage, Report& report, int rounds) {
  compare_ways(stage, report, rounds, "Latency", through_queue);
}

void stream_latency(Stage& stage, Report& report, int rounds) {
  compare_ways(stage, report, rounds, "Stream latency", through_stream);
}

}  // namespace outbox::bench
