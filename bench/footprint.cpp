#include <fmt/core.h>

#include <ctime>
#include <map>

#include "bench/baselines.h"
#include "bench/scenarios.h"

namespace outbox::bench {
namespace {

using namespace std::chrono_literals;

constexpr double kBaseMebibytes = 32;

double cpu_seconds_of(const test::Process& process) {
  clockid_t clock{};
  timespec used{};
  clock_getcpuclockid(process.pid(), &clock);
  test::checked(clock_gettime(clock, &used), "clock_gettime");
  return static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9;
}

}  // namespace

// The short backlog is cheap and its time is noisy, so only that is repeated.
void memory_and_scaling(Stage& stage, Report& report, int rounds) {
  constexpr int kShort = 200'000;
  constexpr int kLong = 10 * kShort;
  struct Costs {
    Cost relay, reader;
  };
  for (const bool one_transaction : {false, true}) {
    const std::string shape = one_transaction ? "one transaction" : "many transactions";
    const auto drain = [&](const std::string& plugin, const std::string& events) {
      const auto cost = relay_to_stand_in(stage, plugin, true);
      report.add(fmt::format("Peak memory, {} events, both plugins, {}", events, shape), "MiB", cost.peak_mebibytes,
                 {.at_most = kBaseMebibytes});
      return Costs{cost, bare_reader(stage, plugin)};
    };
    stage.write({.events = kLong, .events_per_transaction = one_transaction ? kLong : 100});
    std::map<std::string, Costs> long_costs;
    for (const auto& plugin : kPlugins) long_costs[plugin] = drain(plugin, "2,000,000");
    stage.write({.events = kShort, .events_per_transaction = one_transaction ? kShort : 100});
    for (int round = 0; round < rounds; ++round) {
      for (const auto& plugin : kPlugins) {
        const auto name = fmt::format("Ten times the backlog, {}, {}", plugin, shape);
        const auto [relay, reader] = drain(plugin, "200,000");
        report.add(name, "× the time", long_costs[plugin].relay.seconds / relay.seconds, {.at_most = 11});
        report.add(name, "× the time, for (b)", long_costs[plugin].reader.seconds / reader.seconds);
        report.add(name, "× the relay's CPU", long_costs[plugin].relay.cpu_seconds / relay.cpu_seconds);
      }
    }
  }
}

void large_events(Stage& stage, Report& report, int) {
  for (const bool bytea : {false, true}) {
    for (const int mebibytes : {1, 15}) {
      stage.write({.events = 20, .payload_bytes = mebibytes << 20, .events_per_transaction = 1, .bytea = bytea});
      for (const auto& plugin : kPlugins) {
        report.add(fmt::format("Peak memory, {} MiB {} events, {}", mebibytes, bytea ? "bytea" : "jsonb", plugin),
                   "MiB", relay_to_stand_in(stage, plugin, true).peak_mebibytes,
                   {.at_most = kBaseMebibytes + 6 * mebibytes});
      }
    }
  }
}

void idle(Stage& stage, Report& report, int rounds) {
  constexpr auto kRound = 10s;
  stage.write({});
  stage.rewind("pgoutput");
  stage.sql("SELECT pg_copy_logical_replication_slot('bench', 'bench_history')");
  stage.amqp_url = stage.broker.url(stage.name);
  auto& relay = stage.start();
  std::this_thread::sleep_for(1s);  // past the first round of checks
  for (int round = 0; round < rounds; ++round) {
    const double before = cpu_seconds_of(relay);
    std::this_thread::sleep_for(kRound);
    report.add("Idle", "% of a core", (cpu_seconds_of(relay) - before) / kRound.count() * 100, {.at_most = 0.1});
  }
  relay.stop();
}

}  // namespace outbox::bench
