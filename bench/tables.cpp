// One slot for hundreds of tenants, beside one slot for one table.
#include <fmt/core.h>

#include <algorithm>
#include <ctime>
#include <map>

#include "bench/scenarios.h"
#include "bench/stand_in.h"

namespace outbox::bench {
namespace {

using namespace std::chrono_literals;
using test::operator+;

constexpr int kSomeTenants = 500;
constexpr int kManyTenants = 5000;
constexpr int kTenantEvents = 200'000;
const Strings kAllTenants = {"--table", "tenant_*.outbox"};

void for_each_tenant(Stage& stage, int first, int last, const std::string& statements) {
  stage.sql(
      fmt::format("DO $$ BEGIN FOR n IN {}..{} LOOP SET LOCAL synchronous_commit = off; EXECUTE format('{}', n); "
                  "COMMIT; END LOOP; END $$",
                  first, last, statements));
}

void create_tenants(Stage& stage, int first, int last) {
  for_each_tenant(
      stage, first, last,
      "CREATE SCHEMA tenant_%1$s; CREATE TABLE tenant_%1$s.outbox (LIKE outbox INCLUDING DEFAULTS, PRIMARY KEY (id))");
  stage.sql("ANALYZE");  // as autovacuum would
}

/// Each event goes to the next of `tables` tables, and a hundred are committed together.
Cost drain_tenants(Stage& stage, const std::string& plugin, int tables) {
  const Strings flags = tables == 1 ? Strings{"--table", "tenant_1.outbox"} : kAllTenants;
  for_each_tenant(stage, 1, kSomeTenants, "TRUNCATE tenant_%s.outbox");
  stage.init_afresh(plugin, flags + Strings{"--history", "0"});
  std::string inserts;
  for (int turn = 0; turn < kSomeTenants; ++turn) {
    inserts +=
        fmt::format(R"(n := n + 1; INSERT INTO tenant_{}.outbox (aggregate_type, aggregate_id, event_type, payload)
        VALUES ('order', n % 1000, 'placed', jsonb_build_object('n', n, 't', 0, 'notes', rpad('', 220, md5(n::text))));{})",
                    turn % tables + 1, turn % 100 == 99 ? "SET LOCAL synchronous_commit = off; COMMIT;" : "");
  }
  stage.sql(
      fmt::format("DO $$ DECLARE n int := 0; BEGIN WHILE n < {} LOOP {} END LOOP; END $$", kTenantEvents, inserts));
  stage.sql("CHECKPOINT");
  StandIn broker{StandIn::Confirms::at_once};
  const auto cost = stage.relay(plugin, broker.url(), flags + Strings{"--history", "0"});
  if (broker.received() != kTenantEvents) throw std::runtime_error("the stand-in did not get every event");
  return cost;
}

/// Of the relay's threads and of the server's processes that work for it.
double seconds_of_cpu(Stage& stage, const test::Process& relay) {
  auto pids = stage.sql("SELECT pid FROM pg_stat_activity WHERE application_name LIKE 'outbox-relay%'");
  if (pids.size() < 2) throw std::runtime_error("the relay's sessions were not found");
  pids.push_back(std::to_string(relay.pid()));
  double seconds = 0;
  for (const auto& pid : pids) {
    clockid_t clock{};
    timespec used{};
    clock_getcpuclockid(std::stoi(pid), &clock);
    test::checked(clock_gettime(clock, &used), "clock_gettime");
    seconds += static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e9;
  }
  return seconds;
}

double idle_percent(Stage& stage, const std::string& plugin) {
  constexpr auto kCycle = 60s;  // in which each of the relay's chores has its turn
  stage.init_afresh(plugin, kAllTenants);
  auto& relay = stage.start(kAllTenants);
  std::this_thread::sleep_for(7s);  // past the first checks, which fill the server's caches
  const double before = seconds_of_cpu(stage, relay);
  std::this_thread::sleep_for(kCycle);
  const double used = seconds_of_cpu(stage, relay) - before;
  relay.stop();
  return used / kCycle.count() * 100;
}

/// The median time of a command that has nothing to deliver.
double seconds_for(Stage& stage, const Strings& command, int rounds) {
  std::vector<double> times;
  for (int round = 0; round <= rounds; ++round) {
    const auto cost = measure([&] {
      if (const auto outcome = stage.command(command + kAllTenants); outcome.status != 0)
        throw std::runtime_error(outcome.out + outcome.err);
    });
    if (round > 0) times.push_back(cost.seconds);  // the first reads the WAL of the set-up
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

std::map<std::string, double> start_up_times(Stage& stage, int rounds) {
  std::map<std::string, double> times;
  for (const auto& plugin : kPlugins) {
    stage.init_afresh(plugin, kAllTenants);
    times["Start-up, " + plugin] = seconds_for(stage, {"run", "--drain"}, rounds);
    times["check, " + plugin] = seconds_for(stage, {"check"}, rounds);
  }
  return times;
}

}  // namespace

void many_tables(Stage& stage, Report& report, int rounds) {
  create_tenants(stage, 1, kSomeTenants);
  for (int round = 0; round < rounds; ++round) {
    for (const auto& plugin : kPlugins) {
      std::map<int, Cost> costs;
      for (const int turn : {round % 2, 1 - round % 2})
        costs[turn] = drain_tenants(stage, plugin, turn == 0 ? 1 : kSomeTenants);
      const auto name = "500 tables, " + plugin;
      report.add(name, "events a second", kTenantEvents / costs[1].seconds);
      report.add(name, "× the rate of one", costs[0].seconds / costs[1].seconds, {.at_least = 0.8});
      report.add(name, "× the CPU of one", costs[1].cpu_seconds / costs[0].cpu_seconds, {.at_most = 1.5});
      report.add(name, "MiB", costs[1].peak_mebibytes, {.at_most = 48});
    }
  }
  stage.amqp_url = stage.broker.url(stage.name);
  for (const auto& plugin : kPlugins)
    report.add("500 tables, idle, with the server, " + plugin, "% of a core", idle_percent(stage, plugin),
               {.at_most = 0.5});

  const auto few = start_up_times(stage, rounds);
  create_tenants(stage, kSomeTenants + 1, kManyTenants);
  for (const auto& [name, seconds] : start_up_times(stage, rounds)) {
    report.add(name + ", 5,000 tables", "s", seconds);
    report.add(name + ", 5,000 tables", "× the time for 500", seconds / few.at(name), {.at_most = 11});
  }
  for_each_tenant(stage, 1, kManyTenants, "DROP SCHEMA tenant_%s CASCADE");
  stage.write({});
}

}  // namespace outbox::bench
