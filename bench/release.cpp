// Whether a change has made the relay slower. This machine's drift is larger than such a change, so the two binaries
// take turns, and each ratio is between neighbouring runs.
#include <fmt/core.h>

#include "bench/scenarios.h"

namespace outbox::bench {

void beside_the_release(Stage& stage, Report& report, int rounds) {
  const auto current = stage.relay_path;
  const auto released = test::env_or("OUTBOX_TEST_RELEASED_BINARY", "");
  if (released.empty()) throw std::runtime_error("OUTBOX_TEST_RELEASED_BINARY does not name the released binary");

  const auto compare = [&](const std::string& measure, const std::string& unit, const std::function<double()>& run) {
    for (int round = 0; round < rounds; ++round) {
      std::array<double, 2> values{};  // current, released
      for (const int turn : {round % 2, 1 - round % 2}) {
        stage.relay_path = turn == 0 ? current : released;
        values.at(static_cast<std::size_t>(turn)) = run();
      }
      report.add(measure, unit, values[0]);
      report.add(measure, "× the release", values[0] / values[1], {.at_most = 1.1});
    }
    stage.relay_path = current;
  };
  for (const auto& plugin : kPlugins) {
    stage.write({200'000});
    compare("CPU beside the release, " + plugin, "µs an event",
            [&] { return relay_to_stand_in(stage, plugin, false).cpu_seconds / stage.events() * 1e6; });
    compare("Latency p50 beside the release, " + plugin, "ms", [&] { return median_latency(stage, plugin); });
  }
}

}  // namespace outbox::bench
