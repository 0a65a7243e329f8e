// The program behind scripts/chaos. See tests/README.md.
#include <getopt.h>

#include <algorithm>
#include <array>
#include <iostream>

#include "tests/chaos/plan.h"
#include "tests/chaos/play.h"

namespace outbox::test {
namespace {

constexpr const char* kUsage =
    "Usage: scripts/chaos [--seed N] [--faults N] [--plugin wal2json|pgoutput] [--cluster]\n"
    "                     [--after-confirm keep|delete|mark] [--on-invalid hold|park] [--defer] [--tables]\n"
    "                     [--keys-pass] [--to exchange|http|stream|superstream] [--http-concurrency N] [--large]\n";

struct Options {
  Setup setup = {.seed = std::random_device()(), .plugin = plugins().front(), .nodes = 1, .on_invalid = "park"};
  std::size_t faults = 0;  // each kind once
};

std::optional<Options> parse(int argc, char** argv) try {
  const std::array<option, 13> known = {{{"seed", required_argument, nullptr, 's'},
                                         {"faults", required_argument, nullptr, 'f'},
                                         {"plugin", required_argument, nullptr, 'p'},
                                         {"cluster", no_argument, nullptr, 'c'},
                                         {"defer", no_argument, nullptr, 'd'},
                                         {"keys-pass", no_argument, nullptr, 'k'},
                                         {"tables", no_argument, nullptr, 't'},
                                         {"large", no_argument, nullptr, 'l'},
                                         {"to", required_argument, nullptr, 'o'},
                                         {"http-concurrency", required_argument, nullptr, 'n'},
                                         {"after-confirm", required_argument, nullptr, 'a'},
                                         {"on-invalid", required_argument, nullptr, 'i'}}};
  Options options;
  Setup& setup = options.setup;
  for (int flag = 0; (flag = getopt_long(argc, argv, "", known.data(), nullptr)) != -1;) {
    switch (flag) {
      case 's': setup.seed = static_cast<unsigned>(std::stoul(optarg)); break;
      case 'f': options.faults = std::stoul(optarg); break;
      case 'p': setup.plugin = optarg; break;
      case 'c': setup.nodes = 3; break;
      case 'd': setup.defers = true; break;
      case 'k': setup.strict_order = false; break;
      case 't': setup.several_tables = true; break;
      case 'l': setup.large_transactions = true; break;
      case 'o': setup.destination = optarg; break;
      case 'n': setup.concurrency = std::stoul(optarg); break;
      case 'a': setup.after_confirm = optarg; break;
      case 'i': setup.on_invalid = optarg; break;
      default: return std::nullopt;
    }
  }
  if (options.faults == 0) options.faults = shortest_full_plan(fault_kinds(setup.destination));
  const Strings clean_ups = {"keep", "delete", "mark"};
  if (setup.after_confirm.empty()) setup.after_confirm = clean_ups[setup.seed % clean_ups.size()];
  const bool is_known = std::ranges::count(kDestinations, setup.destination) == 1 &&
                        (!setup.defers || setup.destination == "exchange") &&
                        std::ranges::count(clean_ups, setup.after_confirm) == 1 &&
                        (setup.on_invalid == "hold" || setup.on_invalid == "park");
  return is_known && optind == argc ? std::optional(options) : std::nullopt;
} catch (const std::logic_error&) {  // not a number
  return std::nullopt;
}

std::string find_failures(Stage& stage, std::size_t faults) try {
  play_faults(stage, faults);
  const Verdict verdict = stage.finish();
  std::cout << verdict.summary() << '\n';
  return verdict.failures();
} catch (const std::exception& error) {
  stage.postgres.thaw();  // or the writers could not be stopped
  return std::string(error.what()) + "\n";
}

int run(const Options& options) {
  const Setup& setup = options.setup;
  const std::string command = "scripts/chaos --seed " + std::to_string(setup.seed) + " --faults " +
                              std::to_string(options.faults) + " --plugin " + setup.plugin + " --after-confirm " +
                              setup.after_confirm + " --on-invalid " + setup.on_invalid +
                              (setup.nodes > 1 ? " --cluster" : "") + (setup.defers ? " --defer" : "") +
                              (setup.strict_order ? "" : " --keys-pass") + (setup.several_tables ? " --tables" : "") +
                              (setup.large_transactions ? " --large" : "") + " --to " + setup.destination +
                              (setup.concurrency > 1 ? " --http-concurrency " + std::to_string(setup.concurrency) : "");
  std::cout << std::unitbuf << command << '\n';
  const auto began = Clock::now();
  Stage stage(setup);
  const std::string failures = find_failures(stage, options.faults);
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
