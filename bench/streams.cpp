#include <fmt/core.h>

#include "bench/baselines.h"
#include "bench/scenarios.h"
#include "bench/stream_link.h"

namespace outbox::bench {
namespace {

/// Throws unless `fill` has stored the backlog in a fresh stream, each event once and in order.
Cost into_fresh_stream(Stage& stage, const std::function<Cost()>& fill) {
  stage.reset_queue("stream");
  stage.destination = stage.stream_flags();
  const auto cost = fill();
  stage.destination.clear();
  StreamLink consumer{stage.broker.stream_url(stage.name)};
  consumer.subscribe("bench");
  for (std::uint64_t number = 1; number <= static_cast<std::uint64_t>(stage.events()); ++number) {
    if (consumer.receive().first != number) throw std::runtime_error("a message is missing or out of place");
  }
  return cost;
}

Cost into_quorum_queue(Stage& stage, const std::string& plugin) {
  stage.reset_queue("quorum");
  const auto cost = stage.relay(plugin, stage.broker.url(stage.name));
  stage.verify_queue();
  return cost;
}

}  // namespace

void drain_into_stream(Stage& stage, Report& report, int rounds) {
  stage.write({200'000});
  const auto rate = [&](const Cost& cost) { return stage.events() / cost.seconds; };
  for (int round = 0; round < rounds; ++round) {
    const auto publisher = into_fresh_stream(stage, [&] { return bare_stream_publisher(stage); });
    report.add("Stream, bare publisher (s)", "a second", rate(publisher));
    for (const auto& plugin : kPlugins) {
      stage.reset_queue("stream");  // so that the broker is not still busy with the last queue
      auto reader = round % 2 == 0 ? bare_reader(stage, plugin) : Cost{};
      const auto cost = into_fresh_stream(stage, [&] { return stage.relay(plugin, stage.broker.url(stage.name)); });
      if (round % 2 != 0) reader = bare_reader(stage, plugin);
      const auto queue = into_quorum_queue(stage, plugin);
      const auto name = "Stream, relay, " + plugin;
      report.add("Bare reader (b), " + plugin, "a second", rate(reader));
      report.add("Quorum queue, relay, " + plugin, "a second", rate(queue));
      report.add(name, "a second", rate(cost));
      report.add(name, "× (b)", reader.seconds / cost.seconds, {.at_least = 0.9});
      report.add(name, "× (s)", publisher.seconds / cost.seconds);
      report.add(name, "× the rate into a quorum queue", queue.seconds / cost.seconds);
      report.add(name, "µs of CPU an event", cost.cpu_seconds / stage.events() * 1e6);
      report.add(name, "× the CPU into a quorum queue", cost.cpu_seconds / queue.cpu_seconds, {.at_most = 1});
      report.add(name, "MiB", cost.peak_mebibytes, {.at_most = 32});
    }
  }
}

}  // namespace outbox::bench
