// The program behind scripts/chaos. See docs/testing.md.
#include <getopt.h>

#include <array>
#include <iostream>
#include <map>

#include "tests/chaos/faults.h"

namespace outbox::test {
namespace {

constexpr const char* kUsage =
    "Usage: scripts/chaos [--seed N] [--faults N] [--plugin wal2json|pgoutput] [--cluster]\n";

struct Options {
  unsigned seed = std::random_device()();
  std::size_t faults = fault_kinds().size();
  std::string plugin = plugins().front();
  std::size_t nodes = 1;
};

std::optional<Options> parse(int argc, char** argv) try {
  const std::array<option, 5> known = {{{"seed", required_argument, nullptr, 's'},
                                        {"faults", required_argument, nullptr, 'f'},
                                        {"plugin", required_argument, nullptr, 'p'},
                                        {"cluster", no_argument, nullptr, 'c'}}};
  Options options;
  for (int flag = 0; (flag = getopt_long(argc, argv, "", known.data(), nullptr)) != -1;) {
    switch (flag) {
      case 's': options.seed = static_cast<unsigned>(std::stoul(optarg)); break;
      case 'f': options.faults = std::stoul(optarg); break;
      case 'p': options.plugin = optarg; break;
      case 'c': options.nodes = 3; break;
      default: return std::nullopt;
    }
  }
  return optind == argc ? std::optional(options) : std::nullopt;
} catch (const std::logic_error&) {  // not a number
  return std::nullopt;
}

void strike(Stage& stage, std::size_t count) {
  std::map<std::string, int> tally;
  std::size_t number = 0;
  for (const Fault& fault : plan_faults(count, stage.random)) {
    stage.wait_for_recovery();
    // A slower link means more unconfirmed messages when the fault comes.
    const Duration latency(stage.draw(2) * 40);
    for (Proxy& link : stage.to_nodes) link.delay(latency);
    stage.checker->wait_for_commits(10 + stage.draw(30));
    std::cout << ++number << '/' << count << ' ' << fault.name << '\n';
    fault.strike(stage);
    ++tally[fault.name];
  }
  stage.wait_for_recovery();
  for (const auto& [name, times] : tally) std::cout << name << ": " << times << '\n';
}

std::string play(Stage& stage, std::size_t faults) try {
  strike(stage, faults);
  const Verdict verdict = stage.checker->finish();
  std::cout << verdict.summary() << '\n';
  return verdict.failures();
} catch (const std::exception& error) {
  stage.postgres.thaw();  // or the writers could not be stopped
  return std::string(error.what()) + "\n";
}

int run(const Options& options) {
  const std::string command = "scripts/chaos --seed " + std::to_string(options.seed) + " --faults " +
                              std::to_string(options.faults) + " --plugin " + options.plugin +
                              (options.nodes > 1 ? " --cluster" : "");
  std::cout << std::unitbuf << command << '\n';
  const auto began = Clock::now();
  Stage stage(options.plugin, options.nodes, options.seed);
  const std::string failures = play(stage, options.faults);
  if (!failures.empty()) std::cerr << stage.transcript() << failures;
  std::cout << (failures.empty() ? "passed" : "FAILED") << " in " << (Clock::now() - began) / 1s << " s: " << command
            << '\n';
  return failures.empty() ? 0 : 1;
}

}  // namespace
}  // namespace outbox::test

int main(int argc, char** argv) try {
  if (const auto options = outbox::test::parse(argc, argv)) return outbox::test::run(*options);
  std::cerr << outbox::test::kUsage;
  return 2;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
