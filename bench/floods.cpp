// What it costs when the broker refuses events wholesale. Each ratio is to an ordinary drain of the same backlog.
#include <fmt/core.h>

#include "bench/scenarios.h"

namespace outbox::bench {
namespace {

class Flood {
 public:
  Flood(Stage& stage, int events) : stage_(stage), events_(events) { stage.write({events}); }

  double ordinary() {
    reset();
    const double seconds = drain({});
    stage_.verify_queue();
    return seconds;
  }

  double parking() {
    reset();
    const double seconds = drain({"--on-unroutable", "park", "--exchange", "amq.direct"});
    require_entries("parked", events_);
    return seconds;
  }

  double deferring() {
    reset();
    stage_.broker.api("DELETE", "queues/" + stage_.name + "/bench");
    stage_.declare_queue("bench", "#", kFull);
    const double seconds = drain({});
    require_entries("deferred", events_);
    return seconds;
  }

  /// Follows deferring().
  double catching_up() {
    stage_.reset_queue("classic");
    const double seconds = measure([&] { stage_.command({"run", "--drain"}); }).seconds;
    require_entries("deferred", 0);
    stage_.verify_queue();
    return seconds;
  }

  /// A full queue subscribes to the events of 100 of the 1,000 aggregates.
  double with_a_tenth_deferred() {
    stage_.write({.events = events_, .aggregate_id = "n % 1000"});
    reset();
    for (int aggregate = 0; aggregate < 1000; aggregate += 10)
      stage_.declare_queue("full", std::to_string(aggregate), kFull);
    const double seconds = drain({"--routing-key", "{aggregate_id}"});
    require_entries("deferred", events_ / 10);
    stage_.broker.api("DELETE", "queues/" + stage_.name + "/full");
    return seconds;
  }

 private:
  static constexpr const char* kFull = R"({"x-max-length": 0, "x-overflow": "reject-publish"})";

  void reset() {
    stage_.reset_queue("classic");
    stage_.sql("CHECKPOINT");
  }

  double drain(const Strings& flags) { return stage_.relay("pgoutput", stage_.broker.url(stage_.name), flags).seconds; }

  void require_entries(const std::string& table, int count) {
    if (const auto found = stage_.sql.number("SELECT count(*) FROM outbox_relay." + table); found != count)
      throw std::runtime_error(fmt::format("{} events are {}, not {}", found, table, count));
  }

  Stage& stage_;
  int events_;
};

}  // namespace

void floods(Stage& stage, Report& report, int rounds) {
  constexpr int kFewer = 20'000;
  constexpr std::array kKinds{"Parking", "Deferring", "Catching up"};
  for (int round = 0; round < rounds; ++round) {
    Flood small{stage, kFewer};
    const std::array fewer{small.parking(), small.deferring(), small.catching_up()};
    Flood large{stage, 10 * kFewer};
    const double ordinary = large.ordinary();
    const std::array more{large.parking(), large.deferring(), large.catching_up()};
    report.add("Floods: ordinary drain", "a second", 10 * kFewer / ordinary);
    for (std::size_t kind = 0; kind < kKinds.size(); ++kind) {
      report.add(kKinds.at(kind), "× ordinary rate", ordinary / more.at(kind), {.at_least = 0.5});
      report.add(kKinds.at(kind), "× time for 10 × events", more.at(kind) / fewer.at(kind), {.at_most = 11});
    }
    report.add("A tenth deferred", "× ordinary rate", ordinary / large.with_a_tenth_deferred(), {.at_least = 0.8});
  }
}

}  // namespace outbox::bench
