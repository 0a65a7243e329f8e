// The real pipeline and supervisors in a simulated world: break, heal, converge. OUTBOX_TEST_SEED repeats one seed,
// and OUTBOX_TEST_SEEDS says how many to run.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstdlib>

#include "telemetry/log.h"
#include "tests/simulation/broker.h"
#include "tests/simulation/database.h"
#include "tests/simulation/endpoint.h"
#include "tests/simulation/stream_sink.h"

namespace outbox::simulation {
namespace {

/// Ways to make the relay wrong on purpose, to show that the simulation notices.
struct Sabotage {
  std::function<void(PipelineConfig&)> settings = [](PipelineConfig&) {};
  bool skips_cleanup = false;
  std::function<void(Wait&)> wait = [](Wait&) {};
  bool forgets_record = false;
  bool ignores_keys = false;
  bool hides_keys = false;
  StreamLog::Deceit deceit = StreamLog::Deceit::none;
};

/// One process. Dropping it is a crash.
class Relay {
 public:
  Relay(World& world, std::unique_ptr<WatchedSink> sink, const PipelineConfig& config, bool cleans_table)
      : world_(world),
        source_(world),
        sink_(std::move(sink)),
        store_(world, cleans_table),
        pipeline_(source_, *sink_, store_, mapping_, config) {}

  /// One pass of the main loop. False once the process would exit.
  bool turn(Wait& wait) {
    if (closing_) return !pipeline_.close(world_.now, wait);
    closing_ = pipeline_.turn(world_.now, wait) != Pipeline::Status::running;
    require(pipeline_.progress().in_flight <= world_.config.limits.events, "the window was exceeded");
    if (!closing_) return true;
    ++world_.actions;
    wait.not_at_all();
    return true;
  }

  void stop() {
    if (!stopped_at_) stopped_at_ = world_.now;
    pipeline_.stop(world_.now);
  }

  /// Whether this stop is bound to repeat nothing: no message is held, and both servers have done their part in time.
  [[nodiscard]] bool has_stopped_cleanly() const {
    return source_.has_left_cleanly() && !pipeline_.progress().holding && sink_->connected() &&
           world_.config.grace_period > 1s && world_.now < *stopped_at_ + world_.config.grace_period / 2;
  }

  [[nodiscard]] bool has_unsettled_events() const { return pipeline_.progress().oldest_unsettled.has_value(); }

  [[nodiscard]] bool is_roused(const Wait& wait) const {
    return std::ranges::any_of(wait.sockets(), [&](const pollfd& watched) {
      return source_.is_readable(watched.fd) || sink_->is_readable(watched.fd);
    });
  }

 private:
  World& world_;
  SimulatedSource source_;
  std::unique_ptr<WatchedSink> sink_;
  SimulatedStore store_;
  Mapping mapping_{world_.mapping};
  Pipeline pipeline_;
  bool closing_ = false;
  std::optional<Instant> stopped_at_;
};

/// One seed's world, with the loop of the relay that lives in it. As in the real loop, a turn comes only at a deadline,
/// when a watched socket is ready, or when a job or a signal wakes it.
class Life {
 public:
  Life(std::uint32_t seed, Coverage& coverage, Target target, Sabotage sabotage = {})
      : world_(seed, coverage, target), sabotage_(std::move(sabotage)), probes_(seed % 2 == 0) {
    while (partitions_.size() < world_.partitions) partitions_.emplace_back(world_, sabotage_.deceit);
    world_.hides_keys = sabotage_.hides_keys;
    if (sabotage_.ignores_keys) world_.mapping.templates.ordering_key.emplace("", "--ordering-key");
    start_relay();
    world_.within(8s, [this] { end_relay(); });
  }

  void live() {
    constexpr int kMostIdleTurns = 100;
    for (int idle_turns = 0; !world_.has_converged(); world_.now += 10us) {
      require(world_.now < world_.heals_at + 10min, "the relay did not converge");
      const int actions = world_.actions;
      const auto began = world_.now;
      Wait wait;
      if (relay_->turn(wait)) {
        sabotage_.wait(wait);
        sleep(wait);
      } else {
        world_.note_end(relay_->has_stopped_cleanly());
        start_relay();
      }
      idle_turns = world_.actions == actions && world_.now == began ? idle_turns + 1 : 0;
      require(idle_turns < kMostIdleTurns, "the loop spins");
    }
  }

 private:
  void start_relay() {
    if (sabotage_.forgets_record) world_.recorded = {world_.slot};
    auto config = world_.config;
    sabotage_.settings(config);
    relay_.reset();
    relay_.emplace(world_, make_sink(), config, world_.clean_table && !sabotage_.skips_cleanup);
  }

  std::unique_ptr<WatchedSink> make_sink() {
    if (world_.has_endpoint) return make_endpoint_sink(world_);
    return world_.has_stream ? make_stream_sink(world_, partitions_) : std::make_unique<SimulatedSink>(world_);
  }

  void end_relay() {
    if (world_.now >= world_.heals_at) return;
    const bool crash = world_.chance(2);
    if (relay_->has_unsettled_events()) world_.count(crash ? "crash" : "stop");
    if (crash) world_.note_end(false);
    crash ? start_relay() : relay_->stop();
    world_.woken = true;
    world_.within(6s, [this] { end_relay(); });
  }

  void sleep(const Wait& wait) {
    while (world_.next_event() <= world_.now) world_.run_next_event();
    while (!std::exchange(world_.woken, false) && !relay_->is_roused(wait) && world_.now < wait.deadline()) {
      const auto next = std::min(wait.deadline(), world_.next_event());
      require(next != Instant::max(), "the relay sleeps for ever");
      if (probes_ && next > world_.now) probe(next - 1ns);
      world_.now = std::max(world_.now, next);
      if (world_.next_event() <= next) world_.run_next_event();
    }
  }

  /// The next periodic check would hide a missed wake-up as a mere delay. So for half of the seeds, an extra turn at
  /// the last moment of each sleep has to find nothing to do.
  void probe(Instant at) {
    world_.now = at;
    const int actions = world_.actions;
    Wait unused;
    require(relay_->turn(unused) && world_.actions == actions, "the relay slept while it had work to do");
  }

  World world_;
  Sabotage sabotage_;
  std::deque<StreamLog> partitions_;
  bool probes_;
  std::optional<Relay> relay_;
};

class Simulation : public testing::Test {
 protected:
  Simulation() { log::set_level(log::Level::error); }

  /// The promises that the sabotaged relay was seen to break.
  static std::string violations_by(const Sabotage& sabotage, Target target = Target::queue) {
    std::string seen;
    Coverage coverage;
    for (std::uint32_t seed = 0; seed < 60; ++seed) {
      try {
        Life{seed, coverage, target, sabotage}.live();
      } catch (const Violation& violation) {
        seen.append(violation.what()) += '\n';
      }
    }
    return seen;
  }

  /// Gives the number of seeds, or 0 if one was chosen.
  static std::uint32_t live_many(Target target, Coverage& coverage) {
    const char* how_many = std::getenv("OUTBOX_TEST_SEEDS");
    const char* chosen = std::getenv("OUTBOX_TEST_SEED");
    const auto by_default = chosen == nullptr ? 2000U : 1U;
    const auto seeds = static_cast<std::uint32_t>(how_many == nullptr ? by_default : std::stoul(how_many));
    const auto first = static_cast<std::uint32_t>(chosen == nullptr ? 0 : std::stoul(chosen));
    for (auto seed = first; seed < first + seeds; ++seed) {
      try {
        Life{seed, coverage, target}.live();
      } catch (const Violation& violation) {
        ADD_FAILURE() << "seed " << seed << ": " << violation.what();
      }
    }
    return chosen == nullptr ? seeds : 0;
  }
};

TEST_F(Simulation, StoresEachEventOnceInAStreamForThousandsOfSeeds) {
  Coverage coverage;
  const auto seeds = live_many(Target::stream, coverage);
  for (const auto* fault :
       {"crash", "slot went back", "reused LSN", "new timeline", "restore noticed", "already stored",
        "sequence ahead of the data", "new generation", "late message stored", "repeat dropped", "name forgotten",
        "publish error", "confirm timeout", "survey failed", "stepped back"})
    EXPECT_GE(coverage.faults[fault], seeds / 30) << fault;
}

TEST_F(Simulation, MissingEvidenceInAStreamRepeatsEventsButLosesNone) {
  using testing::HasSubstr;
  EXPECT_THAT(violations_by({.deceit = StreamLog::Deceit::hides_messages}, Target::stream),
              testing::AllOf(HasSubstr("stored twice"), Not(HasSubstr("but not stored"))));
  EXPECT_THAT(violations_by({.deceit = StreamLog::Deceit::hides_sequence}, Target::stream),
              HasSubstr("but not stored"));
}

TEST_F(Simulation, KeepsThePromisesForThousandsOfSeeds) {
  Coverage coverage;
  const auto seeds = live_many(Target::queue, coverage);
  if (seeds == 0) return;

  for (const auto* fault : {"crash",
                            "stop",
                            "stream cut",
                            "stream cut in a transaction",
                            "stream half-open",
                            "task lost its stream",
                            "database shut down",
                            "database away",
                            "slot went back",
                            "slot taken",
                            "reused LSN",
                            "write failed",
                            "write done but unanswered",
                            "broker cut",
                            "broker away",
                            "alarm",
                            "confirm timeout",
                            "channel closed",
                            "exchange missing",
                            "nack",
                            "return",
                            "duplicate",
                            "record failed",
                            "standby lags",
                            "recorded inside a transaction",
                            "resumed from the record",
                            "deferred event removed",
                            "deferred behind its key",
                            "follower fetched",
                            "setting aside undone",
                            "discard",
                            "became due",
                            "offered again",
                            "unwanted event passed",
                            "found unwanted on retry",
                            "wanted but refused",
                            "another key passed",
                            "clean stop"}) {
    EXPECT_GE(coverage.faults[fault], seeds / 30) << fault;
  }
  for (const auto* rare : {"busy key made way", "deferred by a stop"})
    EXPECT_GE(coverage.faults[rare], seeds / 20000) << rare;
  EXPECT_EQ(coverage.slot_states.size(), static_cast<std::size_t>(SlotSupervisor::State::closed) + 1);
  EXPECT_EQ(coverage.broker_states.size(), static_cast<std::size_t>(BrokerSupervisor::State::renewing) + 1);
}

TEST_F(Simulation, KeepsEachKeysOrderAtAnEndpointForThousandsOfSeeds) {
  Coverage coverage;
  const auto seeds = live_many(Target::endpoint, coverage);
  for (const auto* fault : {"crash", "request failed", "culprit deferred", "deferred behind its key",
                            "follower fetched", "discard", "became due", "clean stop"})
    EXPECT_GE(coverage.faults[fault], seeds / 30) << fault;
}

TEST_F(Simulation, NoticesARelayThatIgnoresItsSettings) {
  using testing::HasSubstr;
  EXPECT_EQ(violations_by({}), "");
  EXPECT_THAT(violations_by({[](PipelineConfig& config) { config.on_unroutable = Policy::drop; }}),
              HasSubstr("passed an unsettled"));
  EXPECT_THAT(violations_by({.skips_cleanup = true}), HasSubstr("passed an unsettled"));
  EXPECT_THAT(violations_by({[](PipelineConfig& config) { config.strict_order = false; }}),
              HasSubstr("left commit order"));
  EXPECT_THAT(violations_by({[](PipelineConfig& config) { config.not_yet_due = NotYetDue::send; }}),
              HasSubstr("before its time"));
  for (const auto target : {Target::queue, Target::endpoint}) {
    EXPECT_THAT(violations_by({.ignores_keys = true}, target), HasSubstr("overtook one of its key"));
    EXPECT_THAT(violations_by({.hides_keys = true}, target), HasSubstr("overtook one of its key"));
  }
}

TEST_F(Simulation, NoticesARelayThatRepeatsWhatWasSettled) {
  EXPECT_THAT(violations_by({.forgets_record = true}), testing::HasSubstr("came again"));
}

TEST_F(Simulation, NoticesALoopThatOversleepsOrSpins) {
  using testing::HasSubstr;
  const auto late = [](Wait& wait) {
    const auto asked = std::exchange(wait, {});
    for (const auto& socket : asked.sockets()) wait.readable(socket.fd);
    wait.until(asked.deadline() == Instant::max() ? asked.deadline() : asked.deadline() + 1ms);
  };
  const auto deaf = [](Wait& wait) { wait.until(std::exchange(wait, {}).deadline()); };
  EXPECT_THAT(violations_by({.wait = late}), HasSubstr("slept while it had work"));
  EXPECT_THAT(violations_by({.wait = deaf}), HasSubstr("slept while it had work"));
  EXPECT_THAT(violations_by({.wait = [](Wait& wait) { wait.not_at_all(); }}), HasSubstr("spins"));
}

}  // namespace
}  // namespace outbox::simulation
