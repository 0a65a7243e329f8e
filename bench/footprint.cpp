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

struct Drain {
  Cost relay;
  Cost reader;
};

/// Writes a backlog and drains it with each plugin, by the relay and by the bare reader.
std::map<std::string, Drain> drain_backlog(Stage& stage, int events, bool one_transaction) {
  stage.write({.events = events, .events_per_transaction = one_transaction ? events : 100});
  std::map<std::string, Drain> drains;
  for (const auto& plugin : kPlugins)
    drains[plugin] = {relay_to_stand_in(stage, plugin, true), bare_reader(stage, plugin)};
  return drains;
}

}  // namespace

void memory_and_scaling(Stage& stage, Report& report, int rounds) {
  constexpr int kShort = 200'000;
  for (const bool one_transaction : {false, true}) {
    const std::string shape = one_transaction ? "one transaction" : "many transactions";
    for (int round = 0; round < rounds; ++round) {
      const auto short_drains = drain_backlog(stage, kShort, one_transaction);
      const auto long_drains = drain_backlog(stage, 10 * kShort, one_transaction);
      for (const auto& plugin : kPlugins) {
        const auto& once = short_drains.at(plugin);
        const auto& tenfold = long_drains.at(plugin);
        report.add("Peak memory, 200,000 events, both plugins, " + shape, "MiB", once.relay.peak_mebibytes,
                   {.at_most = kBaseMebibytes});
        report.add("Peak memory, 2,000,000 events, both plugins, " + shape, "MiB", tenfold.relay.peak_mebibytes,
                   {.at_most = kBaseMebibytes});
        const auto name = fmt::format("Ten times the backlog, {}, {}", plugin, shape);
        report.add(name, "× the time", tenfold.relay.seconds / once.relay.seconds, {.at_most = 11});
        report.add(name, "× the time, for (b)", tenfold.reader.seconds / once.reader.seconds);
        report.add(name, "× the relay's CPU", tenfold.relay.cpu_seconds / once.relay.cpu_seconds);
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
