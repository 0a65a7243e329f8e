#include <fmt/core.h>

#include <charconv>
#include <cstring>
#include <mutex>

#include "bench/baselines.h"
#include "bench/scenarios.h"
#include "tests/support/web_server.h"

namespace outbox::bench {
namespace {

/// Drains the backlog into an endpoint that takes `delay` over each request. Throws unless each event came once, and
/// after the earlier ones of its key.
Cost relay_to_endpoint(Stage& stage, const std::string& plugin, const Strings& flags, std::size_t keys,
                       test::Duration delay) {
  constexpr const char* kBeforeNumber = R"({"n": )";
  std::mutex mutex;
  std::vector<std::size_t> last_of_key(keys);
  int in_order = 0;
  const test::WebServer endpoint{[&](const test::WebRequest& request) {
    std::this_thread::sleep_for(delay);
    const std::scoped_lock lock{mutex};
    for (const char* at = request.body.c_str(); (at = std::strstr(at, kBeforeNumber)) != nullptr;) {
      std::size_t number = 0;
      at = std::from_chars(at + std::strlen(kBeforeNumber), &request.body.back(), number).ptr;
      const auto last = std::exchange(last_of_key[number % keys], number);
      in_order += last == (number > keys ? number - keys : 0) ? 1 : -1;
    }
    return test::WebReply{};
  }};
  stage.destination = {"--http-url", fmt::format("http://127.0.0.1:{}/", endpoint.port())};
  const auto cost = stage.relay(plugin, "", flags);
  stage.destination.clear();
  stage.amqp_url = stage.broker.url(stage.name);
  if (in_order != stage.events()) throw std::runtime_error("an event is missing or out of place");
  return cost;
}

}  // namespace

void drain_into_endpoints(Stage& stage, Report& report, int rounds) {
  stage.write({200'000});
  for (int round = 0; round < rounds; ++round) {
    for (const auto& plugin : kPlugins) {
      auto reader = round % 2 == 0 ? bare_reader(stage, plugin) : Cost{};
      const auto cost = relay_to_endpoint(stage, plugin, {"--http-batch", "1000"}, 1, {});
      if (round % 2 != 0) reader = bare_reader(stage, plugin);
      const auto name = "HTTP, batches of 1,000, " + plugin;
      report.add(name, "a second", stage.events() / cost.seconds);
      report.add(name, "× (b)", reader.seconds / cost.seconds, {.at_least = 0.7});
      report.add(name, "µs of CPU an event", cost.cpu_seconds / stage.events() * 1e6);
      report.add(name, "MiB", cost.peak_mebibytes, {.at_most = 48});
    }
  }

  constexpr int kConcurrency = 64;
  constexpr std::chrono::milliseconds kRoundTrip{50};
  const double allowed = kConcurrency / std::chrono::duration<double>{kRoundTrip}.count();
  stage.write({.events = 10'000, .aggregate_id = "n % 1000"});
  for (int round = 0; round < rounds; ++round) {
    const auto cost =
        relay_to_endpoint(stage, "pgoutput", {"--http-concurrency", std::to_string(kConcurrency)}, 1000, kRoundTrip);
    const auto* name = "HTTP, single events, 64 at once, 50 ms round trip";
    report.add(name, "a second", stage.events() / cost.seconds);
    report.add(name, "× what that allows", stage.events() / cost.seconds / allowed, {.at_least = 0.8});
  }
}

}  // namespace outbox::bench
