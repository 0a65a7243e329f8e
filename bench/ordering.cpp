// What order costs. Each ratio is to a drain of the same backlog with no ordering key.
#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "bench/scenarios.h"

namespace outbox::bench {
namespace {

struct Workload {
  std::string name;
  std::string aggregate_id;
  int run_length;  ///< Consecutive events of one key, if a key has no others.
  Target by_default;
  Target passing;
};

/// In seconds, by the name of the settings.
std::map<std::string, double> drain_each_way(Stage& stage, const Workload& workload, int round) {
  std::vector<std::pair<std::string, Strings>> ways{
      {"no key", {"--ordering-key", ""}}, {"default", {}}, {"passing", {"--strict-order=false"}}};
  std::ranges::rotate(ways, ways.begin() + round % std::ssize(ways));
  std::map<std::string, double> seconds;
  for (const auto& [name, flags] : ways) {
    stage.reset_queue("quorum");
    seconds[name] = stage.relay("pgoutput", stage.broker.url(stage.name), flags).seconds;
    stage.verify_queue(name == "passing" ? std::optional{workload.run_length} : std::nullopt);
  }
  return seconds;
}

}  // namespace

void ordering(Stage& stage, Report& report, int rounds) {
  const std::vector<Workload> workloads{{"A key for each event", "n", 1, {.at_least = 0.85}},
                                        {"1,000 keys at random", "abs(hashint4(n) % 1000)", 1},
                                        {"Three in a row for each key", "(n - 1) / 3", 3, {}, {.at_least = 0.8}}};
  for (const auto& workload : workloads) {
    stage.write({.events = 30'000, .aggregate_id = workload.aggregate_id});
    for (int round = 0; round < rounds; ++round) {
      auto seconds = drain_each_way(stage, workload, round);
      report.add(workload.name + ", no key", "a second", stage.events() / seconds["no key"]);
      report.add(workload.name + ", default", "a second", stage.events() / seconds["default"]);
      report.add(workload.name + ", default", "× no key", seconds["no key"] / seconds["default"], workload.by_default);
      report.add(workload.name + ", `--strict-order=false`", "× no key", seconds["no key"] / seconds["passing"],
                 workload.passing);
    }
  }
}

}  // namespace outbox::bench
