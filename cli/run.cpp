#include "cdc/live.h"
#include "cdc/pg_store.h"
#include "cli/drive.h"
#include "cli/verbs.h"
#include "publisher/broker_sink.h"
#include "telemetry/log.h"

namespace outbox {

int run(const Settings& settings) {
  catch_stop_signals();
  auto config = settings.pipeline;
  if (settings.drain) config.patience = settings.timeout;
  const auto& slot = settings.database.slot;
  config.park_command = "outbox-relay parked add" + (slot == DatabaseConfig{}.slot ? "" : " --slot " + slot);
  const auto source = make_live_source(settings.database, settings.drain);
  const auto sink = make_broker_sink(settings.broker);
  const auto store = make_postgres_store(settings.database);
  Mapping mapping{settings.mapping};
  Pipeline pipeline{*source, *sink, *store, mapping, config};

  // What was settled stays settled, however the run ends.
  const auto finish = [&] {
    const auto progress = pipeline.progress();
    const auto confirmed = source->close(progress.position);
    log::info("stopped{} after {} confirmed messages", confirmed == Lsn{} ? "" : " at LSN " + confirmed.str(),
              progress.counts.confirmed);
  };
  try {
    drive(pipeline);
  } catch (const Error& error) {
    if (error.fault() != Fault::gap && pipeline.progress().source == SourceState::streaming) finish();
    throw;
  }
  finish();
  return 0;
}

}  // namespace outbox
