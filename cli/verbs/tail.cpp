#include "base/signals.h"
#include "cdc/source/replay_source.h"
#include "cli/dry_run_sink.h"
#include "cli/loop.h"
#include "cli/verbs/verbs.h"

namespace outbox {

int tail(const Settings& settings) {
  catch_stop_signals();
  const auto plan = std::make_shared<ReplayPlan>();
  const auto source = make_replay_source(settings.postgres, settings.check_interval,
                                         settings.capture(TableChoice::some), {}, {.follows = true}, plan);
  const auto destination = settings.make_destination();
  const auto sink = make_dry_run_sink(*destination, nullptr);
  const auto store = make_postgres_store(settings.postgres, settings.capture(), {});  // is never asked for anything
  auto mapping = settings.make_mapping();
  Pipeline pipeline{
      *source,
      *sink,
      *store,
      mapping,
      {.grace_period = 1s, .patience = settings.timeout(), .waits_for_sink = true, .excuse = [](const std::string&) {
         return "it cannot be printed";
       }}};
  drive(pipeline, [&](Instant, Wait&) {
    // Between two streams the plan is the source's.
    if (const auto progress = pipeline.progress(); progress.source == SourceState::streaming)
      plan->start = std::max(plan->start, progress.position);
  });
  drive_to_close(pipeline);
  return 0;
}

}  // namespace outbox
