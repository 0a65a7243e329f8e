#include <fmt/core.h>

#include "bench/amqp_link.h"
#include "bench/baselines.h"
#include "bench/scenarios.h"

namespace outbox::bench {
namespace {

struct Delay {
  double seconds = 0;
  double spilled_megabytes = 0;
};

/// Loads another table in one transaction, commits an event, and times that until `await_event` says it came.
Delay after_load(Stage& stage, int rows, const std::function<test::Clock::time_point()>& await_event) {
  stage.sql(fmt::format("INSERT INTO other SELECT n, repeat('x', 100) FROM generate_series(1, {}) n", rows));
  const auto sent = test::Clock::now();
  stage.sql(test::kInsertEvents + R"(VALUES ('order', 1, 'placed', '{"n": 1, "t": 0}'))");
  const std::chrono::duration<double> wait = await_event() - sent;
  const auto spilled = stage.sql.number("SELECT spill_bytes FROM pg_stat_replication_slots WHERE slot_name = 'bench'");
  return {wait.count(), static_cast<double>(spilled) / 1e6};
}

Delay delay_of_relay(Stage& stage, int rows) {
  stage.write({});
  stage.rewind("pgoutput");
  stage.reset_queue("classic");
  AmqpLink consumer{stage.amqp_url = stage.broker.url(stage.name)};
  consumer.subscribe("bench");
  auto& relay = stage.start();
  const auto delay = after_load(stage, rows, [&] {
    std::ignore = consumer.receive();
    return test::Clock::now();
  });
  relay.stop();
  return delay;
}

Delay delay_of_bare_reader(Stage& stage, int rows) {
  stage.write({});
  stage.rewind("pgoutput");
  auto arrival = start_bare_reader(stage, "bench");
  return after_load(stage, rows, [&] { return arrival.get(); });
}

void compare_delays(Stage& stage, Report& report) {
  std::optional<double> after_the_smaller;
  for (const int rows : {1'000'000, 10'000'000}) {
    const auto bare = delay_of_bare_reader(stage, rows);
    const auto relay = delay_of_relay(stage, rows);
    const auto name = fmt::format("An event after a load of {} rows, ", rows);
    report.add(name + "bare reader (b)", "s", bare.seconds);
    report.add(name + "bare reader (b)", "MB spilled", bare.spilled_megabytes);
    report.add(name + "relay", "s", relay.seconds);
    report.add(name + "relay", "MB spilled", relay.spilled_megabytes, {.at_most = 0});
    report.add(name + "relay", "× (b)", relay.seconds / bare.seconds, {.at_most = 0.25});
    if (const auto smaller = std::exchange(after_the_smaller, relay.seconds))
      report.add(name + "relay", "× the wait after a tenth", relay.seconds / *smaller);
  }
}

void drain_large_transactions(Stage& stage, Report& report, int rounds) {
  stage.write({.events = 800'000, .events_per_transaction = 200'000});
  for (int round = 0; round < rounds; ++round) {
    const auto reader = bare_reader(stage, "pgoutput");
    const auto relay = relay_to_stand_in(stage, "pgoutput", false);
    report.add("Transactions of 200,000 events, relay", "a second", stage.events() / relay.seconds);
    report.add("Transactions of 200,000 events, relay", "× (b)", reader.seconds / relay.seconds, {.at_least = 0.7});
    report.add("Transactions of 200,000 events, relay", "MiB", relay.peak_mebibytes);
  }
}

}  // namespace

void bulk_loads(Stage& stage, Report& report, int rounds) {
  for (int round = 0; round < rounds; ++round) compare_delays(stage, report);
  drain_large_transactions(stage, report, rounds);
}

}  // namespace outbox::bench
