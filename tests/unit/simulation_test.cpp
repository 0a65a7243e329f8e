// The real pipeline in a simulated world: break, heal, converge. OUTBOX_TEST_SEED repeats one seed.
#include <gtest/gtest.h>

#include <cstdlib>

#include "telemetry/log.h"
#include "tests/unit/simulated_world.h"

namespace outbox::simulation {
namespace {

/// One process. Dropping it is a crash.
struct Relay {
  explicit Relay(World& world)
      : source(world), sink(world), store(world), pipeline(source, sink, store, mapping, world.config) {}
  ScriptedSource source;
  ScriptedSink sink;
  ScriptedStore store;
  Mapping mapping{{}};
  Pipeline pipeline;
};

void live(World& world) {
  constexpr int kTurnsOfTrouble = 300;
  constexpr int kMostTurns = 20'000;
  auto relay = std::make_unique<Relay>(world);
  Instant now{1h};
  for (int turn = 0; world.slot < world.facts.back().end; ++turn, now += 40ms) {
    require(turn < kMostTurns, "the relay did not converge", -1);
    world.healed = turn > kTurnsOfTrouble;
    if (world.fault(200)) relay = std::make_unique<Relay>(world);
    if (world.fault(200)) relay->pipeline.stop(now);
    Wait wait;
    const auto status = relay->pipeline.turn(now, wait);
    const auto progress = relay->pipeline.progress();
    require(progress.in_flight <= world.config.limits.events, "the window was exceeded", -1);
    if (status == Pipeline::Status::running) continue;
    relay->pipeline.close(now);
    relay = std::make_unique<Relay>(world);
  }
}

class Simulation : public testing::Test {
 protected:
  Simulation() { log::set_level(log::Level::error); }
};

TEST_F(Simulation, KeepsThePromisesForThousandsOfSeeds) {
  const char* chosen = std::getenv("OUTBOX_TEST_SEED");
  const auto first = static_cast<std::uint32_t>(chosen == nullptr ? 0 : std::stoul(chosen));
  for (auto seed = first; seed < first + (chosen == nullptr ? 3000 : 1); ++seed) {
    World world{seed};
    try {
      live(world);
    } catch (const Violation& violation) {
      FAIL() << "seed " << seed << ": " << violation.what();
    }
    ASSERT_GT(world.faults, 0) << "seed " << seed;
  }
}

TEST_F(Simulation, NoticesARelayThatIgnoresItsSettings) {
  const auto caught = [](const std::function<void(PipelineConfig&)>& sabotage) {
    int violations = 0;
    for (std::uint32_t seed = 0; seed < 50; ++seed) {
      World world{seed};
      const auto promised = world.config;
      sabotage(world.config);
      Relay relay{world};
      world.config = promised;
      try {
        Wait wait;
        for (Instant now{1h}; now < Instant{1h + 20s}; now += 40ms) std::ignore = relay.pipeline.turn(now, wait);
      } catch (const Violation&) {
        ++violations;
      }
    }
    return violations;
  };
  EXPECT_EQ(caught([](PipelineConfig&) {}), 0);
  EXPECT_GT(caught([](PipelineConfig& config) { config.on_unroutable = Policy::drop; }), 0);
  EXPECT_GT(caught([](PipelineConfig& config) { config.clean_table = false; }), 0);
  EXPECT_GT(caught([](PipelineConfig& config) { config.window.strict_order = false; }), 0);
}

}  // namespace
}  // namespace outbox::simulation
