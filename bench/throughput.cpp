#include <fmt/core.h>

#include <algorithm>
#include <future>
#include <map>

#include "bench/baselines.h"
#include "bench/scenarios.h"
#include "bench/stand_in.h"
#include "tests/support/authority.h"
#include "tests/support/broker_control.h"
#include "tests/support/proxy.h"

namespace outbox::bench {
namespace {

constexpr int kEvents = 50'000;

using Contenders = std::vector<std::pair<std::string, std::function<Cost()>>>;

/// Gives each contender a fresh queue, in an order that turns with the round, and checks what arrived.
std::map<std::string, Cost> race(Stage& stage, const std::string& queue_type, Contenders contenders, int round) {
  std::ranges::rotate(contenders, contenders.begin() + round % std::ssize(contenders));
  std::map<std::string, Cost> costs;
  for (const auto& [name, run] : contenders) {
    stage.reset_queue(queue_type);
    costs[name] = run();
    stage.verify_queue();
  }
  return costs;
}

Contenders::value_type relay(Stage& stage, const std::string& name, const std::string& plugin,
                             const Strings& flags = {}, const std::string& url = "") {
  return {name, [=, &stage] { return stage.relay(plugin, url.empty() ? stage.broker.url(stage.name) : url, flags); }};
}

Contenders::value_type publisher(Stage& stage) {
  return {"a", [&] { return bare_publisher(stage); }};
}

/// What is left of the broker's rate when the server decodes the backlog on the same cores, as it must for any relay.
Contenders::value_type publisher_beside_reader(Stage& stage) {
  return {"a beside b", [&] {
            auto reading = std::async(std::launch::async, [&] { return bare_reader(stage, "pgoutput"); });
            const auto cost = bare_publisher(stage);
            reading.get();
            return cost;
          }};
}

}  // namespace

void drain_into_queues(Stage& stage, Report& report, int rounds) {
  for (int round = 0; round < rounds; ++round) {
    for (const std::string type : {"classic", "quorum"}) {
      stage.write({kEvents});
      auto costs = race(stage, type,
                        {publisher(stage), publisher_beside_reader(stage), relay(stage, "pgoutput", "pgoutput"),
                         relay(stage, "wal2json", "wal2json")},
                        round);
      std::map<std::string, Cost> readers;
      for (const auto& plugin : kPlugins) readers[plugin] = bare_reader(stage, plugin);
      costs.merge(
          race(stage, type, {{"c", [&] { return polling_dispatcher(stage); }}}, 0));  // last: it deletes the rows

      report.add(type + ": bare publisher (a)", kDrainUnit, kEvents / costs["a"].seconds);
      report.add(type + ": (a) while (b) runs", "× (a)", costs["a"].seconds / costs["a beside b"].seconds);
      report.add(type + ": polling dispatcher (c)", kDrainUnit, kEvents / costs["c"].seconds);
      for (const auto& plugin : kPlugins) {
        const auto name = fmt::format("{}: relay, {}", type, plugin);
        const auto& cost = costs[plugin];
        report.add(name, kDrainUnit, kEvents / cost.seconds);
        report.add(name, "× (a)", costs["a"].seconds / cost.seconds, {.at_least = 0.9});
        report.add(name, "× (c)", costs["c"].seconds / cost.seconds);
        report.add("CPU, " + name, "µs an event", cost.cpu_seconds / kEvents * 1e6);
        report.add("CPU, " + name, "× (a) + (b)",
                   cost.cpu_seconds / (costs["a"].cpu_seconds + readers[plugin].cpu_seconds),
                   {.at_most = plugin == "pgoutput" ? 1.25 : 2});
      }
    }
  }
}

Cost relay_to_stand_in(Stage& stage, const std::string& plugin, bool with_full_window) {
  StandIn broker{with_full_window ? StandIn::Confirms::when_stalled : StandIn::Confirms::at_once};
  const auto cost = stage.relay(plugin, broker.url());
  if (broker.received() != static_cast<std::uint64_t>(stage.events())) throw std::runtime_error("messages are missing");
  return cost;
}

void drain_into_stand_in(Stage& stage, Report& report, int rounds) {
  stage.write({200'000});
  for (int round = 0; round < rounds; ++round) {
    for (const auto& plugin : kPlugins) {
      auto reader = round % 2 == 0 ? bare_reader(stage, plugin) : Cost{};
      const auto cost = relay_to_stand_in(stage, plugin, false);
      if (round % 2 != 0) reader = bare_reader(stage, plugin);
      report.add("Stand-in broker, " + plugin, "a second", stage.events() / cost.seconds);
      report.add("Stand-in broker, " + plugin, "× (b)", reader.seconds / cost.seconds, {.at_least = 0.8});
      report.add("CPU, stand-in broker, " + plugin, "µs an event", cost.cpu_seconds / stage.events() * 1e6);
    }
  }
}

// The login alone takes seven round trips, so the backlog is long enough for that not to decide the result.
void drain_over_a_long_link(Stage& stage, Report& report, int rounds) {
  test::Proxy link{stage.broker.port()};
  link.delay(std::chrono::milliseconds{100});
  stage.write({4 * kEvents});
  for (int round = 0; round < rounds; ++round) {
    const auto far = stage.broker.url(stage.name, {.port = link.port()});
    auto costs =
        race(stage, "classic", {relay(stage, "near", "pgoutput"), relay(stage, "far", "pgoutput", {}, far)}, round);
    report.add("200 ms round trip", "× loopback", costs["near"].seconds / costs["far"].seconds, {.at_least = 0.7});
  }
}

void drain_variants(Stage& stage, Report& report, int rounds) {
  const test::Authority authority;
  const auto identity = authority.issue("broker", "IP:127.0.0.1");
  const int tls_port = test::BrokerControl{stage.broker}.listen_with_tls(identity.certificate, identity.key);
  struct Variant {
    std::string name;
    Backlog backlog;
    Strings flags;
    std::string url;
  };
  constexpr int kFewer = 30'000;
  const std::vector<Variant> variants{
      {"One-row transactions", {.events = kFewer, .events_per_transaction = 1}},
      {"10 kB payloads", {.events = 10'000, .payload_bytes = 10'000}},
      {"1 MB payloads", {.events = 200, .payload_bytes = 1'000'000, .events_per_transaction = 1}},
      {"TLS to the broker",
       {kFewer},
       {"--amqp-ca", authority.certificate()},
       stage.broker.url(stage.name, {.port = tls_port}).insert(4, "s")},
      {"`--after-confirm delete`", {kFewer}, {"--after-confirm", "delete"}},
      {"20 rows of another table for each event", {.events = kFewer, .other_rows_per_event = 20}}};
  for (const auto& variant : variants) {
    const bool deletes = std::ranges::count(variant.flags, "delete") > 0;
    for (int round = 0; round < rounds; ++round) {
      if (round == 0 || deletes) stage.write(variant.backlog);
      auto costs =
          race(stage, "classic", {publisher(stage), relay(stage, "relay", "pgoutput", variant.flags, variant.url)},
               deletes ? 0 : round);
      if (deletes && !stage.sql.holds("NOT EXISTS (SELECT FROM outbox)"))
        throw std::runtime_error("rows were not deleted");
      report.add(variant.name, "a second", stage.events() / costs["relay"].seconds);
      report.add(variant.name, "× (a)", costs["a"].seconds / costs["relay"].seconds);
    }
  }
}

}  // namespace outbox::bench
