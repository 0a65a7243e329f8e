#include <cstdlib>
#include <utility>

#include "base/signals.h"
#include "base/suggestion.h"
#include "cdc/source/live_source.h"
#include "cdc/store/postgres_store.h"
#include "cli/loop.h"
#include "cli/settings/sources.h"
#include "cli/verbs/verbs.h"
#include "telemetry/log.h"
#include "telemetry/span_exporter.h"

namespace outbox {
namespace {

/// Feeds the monitor and the tracer, if there are any. Neither can hold up the pipeline.
class Observers {
 public:
  Observers(Monitor* monitor, Mapping& mapping, const Destination& destination)
      : monitor_(monitor), mapping_(mapping), destination_(destination) {
    auto tracing = OtelConfig::from(variables_without_service_links("OTEL_"));
    if (tracing) exporter_.emplace(std::move(*tracing));
  }

  void confirmed(const Event& event, const Sink& sink) {
    if (monitor_ == nullptr && !exporter_) return;
    const auto now = wall_clock();
    latencies_.observe(now - event.transaction->commit_time);
    if (!exporter_) return;
    // The ledger holds rows, so the message is built again. Only a relay that traces pays for that.
    const auto message = mapping_.message(event);
    auto target = destination_.span_target(message);
    target.attributes.emplace_back("server.address", sink.host(message));
    if (auto span = Span::for_message(message, std::move(target), event.transaction->commit_time, now))
      exporter_->add(std::move(*span));
  }

  void after_turn(const Pipeline& pipeline, Instant now, Wait& wait) {
    if (exporter_) exporter_->tend(now, wait);
    if (monitor_ == nullptr) return;
    monitor_->update(now, [&](Snapshot& snapshot) {
      snapshot.progress = pipeline.progress();
      // An earlier failure stands until this attempt has got further, so that its alert does not flap.
      const auto failure = std::exchange(snapshot.failure, {});
      if (!snapshot.why_not_ready().empty() && now < failure_stands_until_) snapshot.failure = failure;
      snapshot.commit_to_confirm = latencies_;
      snapshot.spans_dropped = exporter_ ? exporter_->dropped() : 0;
    });
    wait.until(now + Monitor::kPulse);
  }

 private:
  Monitor* monitor_;
  Mapping& mapping_;
  const Destination& destination_;
  Instant failure_stands_until_ = Clock::now() + 10s;
  LatencyHistogram latencies_;
  std::optional<SpanExporter> exporter_;
};

void relay(const Settings& settings, Monitor* monitor, const std::shared_ptr<std::atomic<bool>>& has_seen_record) {
  auto mapping = settings.make_mapping();
  const auto destination = settings.make_destination(settings.destination_record(RecordAccess::read_and_write));
  Observers observers{monitor, mapping, *destination};
  auto config = settings.live_pipeline();
  if (settings.run.drain) config.patience = settings.patience();
  config.park_command = suggested_command("parked add");
  const auto sink = destination->open_sink();
  config.on_confirmed = [&](const Event& event) { observers.confirmed(event, *sink); };
  LiveConfig live{settings.capture(), settings.store_needs(), settings.history,
                  settings.run.drain, sink->stores_once(),    has_seen_record};
  if (monitor != nullptr) {
    live.observer = monitor->slot_observer();
    live.on_identified = monitor->subject_observer();
  }
  const auto source = make_live_source(settings.postgres, settings.check_interval, std::move(live));
  const auto store = make_postgres_store(settings.postgres, settings.capture(TableChoice::some), settings.cleanup);
  Pipeline pipeline{*source, *sink, *store, mapping, config};

  // What was settled stays settled, however the run ends.
  const auto finish = [&] {
    const auto left = pipeline.progress().set_aside.value_or(Census{});
    if (left.deferred > 0) log::warning("{} events stay deferred until a relay runs again", left.deferred);
    if (left.scheduled > 0) log::info("{} events are not due yet, and wait for a relay that runs then", left.scheduled);
    const auto confirmed = drive_to_close(pipeline);
    log::info("stopped{} after {} confirmed messages", confirmed == Lsn{} ? "" : " at LSN " + confirmed.str(),
              pipeline.progress().counts.confirmed);
  };
  try {
    drive(pipeline, [&](Instant now, Wait& wait) { observers.after_turn(pipeline, now, wait); });
  } catch (const Error& error) {
    // After a gap the position may lie beyond rows that never reached the stream, so it is not reported.
    if (error.fault() != Fault::gap && pipeline.progress().source == SourceState::streaming) finish();
    throw;
  }
  finish();
}

std::unique_ptr<Monitor> make_monitor(const Settings& settings) {
  if (!settings.run.listen) return nullptr;
  const auto [host, database] = database_of(settings.postgres.conninfo);
  return std::make_unique<Monitor>(*settings.run.listen, Snapshot{.place = {settings.slot, database, host},
                                                                  .subject = {settings.capture().subject()},
                                                                  .destination = settings.kind_of_server()});
}

void wait_as_failed(const Error& error, Monitor* monitor, Duration pause) {
  for (const auto end = Clock::now() + pause; !stop_requested() && Clock::now() < end;) {
    const auto now = Clock::now();
    if (monitor != nullptr) monitor->update(now, [&](Snapshot& snapshot) { snapshot.failure = error.what(); });
    Wait wait;
    wait.until(std::min(end, now + Monitor::kPulse));
    wait.sleep();
  }
}

/// Serves the probes around the relay. With --on-fatal wait, a fatal error leads to another attempt, since a sidecar
/// that exits again and again takes its whole pod out of service. `refusal` is that of the `first` settings.
int serve(const Settings& first, std::optional<Error> refusal) {
  catch_stop_signals();
  auto settings = first;
  std::unique_ptr<Monitor> monitor;
  std::string last_failure;
  std::map<std::string, std::shared_ptr<std::atomic<bool>>> seen_records;  // by slot
  for (int failures = 0; failures == 0 || !stop_requested(); ++failures) {
    try {
      if (failures > 0) {
        auto again = first.read_again();
        if (again.slot != settings.slot || again.postgres.conninfo != settings.postgres.conninfo ||
            again.kind_of_server() != settings.kind_of_server())
          monitor.reset();  // its labels are out of date
        settings = std::move(again);
      }
      if (!monitor) monitor = make_monitor(settings);
      if (failures == 0 && refusal) throw Error{*refusal};
      relay(settings, monitor.get(),
            seen_records.try_emplace(settings.slot, std::make_shared<std::atomic<bool>>()).first->second);
      break;
    } catch (const Error& error) {
      // What may work later is left to whoever restarts the process.
      if (!first.run.wait_on_fatal || exit_status(error.fault()) == 1 || (stop_requested() && failures == 0)) throw;
      if (std::exchange(last_failure, error.what()) != error.what())
        log::write(log::Level::error, fmt::format("{}; waiting until that is mended", error.what()));
      wait_as_failed(error, monitor.get(), settings.check_interval * std::min(failures + 1, 6));
    }
  }
  return 0;
}

}  // namespace

int run(const Settings& settings) { return serve(settings, std::nullopt); }

int run_despite(const Error& refusal, const Settings& settings) {
  if (!settings.run.wait_on_fatal) throw Error{refusal};
  return serve(settings, refusal);
}

}  // namespace outbox
