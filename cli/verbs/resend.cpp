#include "cli/verbs/resend.h"

#include <unistd.h>

#include <algorithm>

#include "base/signals.h"
#include "base/suggestion.h"
#include "cdc/admin/overtaking_guard.h"
#include "cdc/store/postgres_store.h"
#include "cdc/store/set_aside.h"
#include "cli/dry_run_sink.h"
#include "cli/loop.h"
#include "cli/verbs/verbs.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

std::string summary(const Counts& counts, const Settings& settings) {
  const bool dry_run = settings.dry_run;
  auto text = fmt::format("{} {}", counts.confirmed, dry_run ? "printed" : "confirmed");
  for (const auto& [count, what] :
       {std::pair{counts.parked,
                  settings.resend.set_aside_kind == SetAsideKind::deferred ? "still deferred" : "parked"},
        {counts.scheduled, "not due yet"},
        {counts.dropped, "dropped"},
        {counts.allowed, "without a subscriber"},
        {counts.unmatched, "not matched"},
        {counts.skipped, "inserted already marked"}}) {
    if (count > 0) text += fmt::format(", {} {}", count, what);
  }
  return text;
}

void show_progress(const Resend& job, const Progress& progress, const Settings& settings, bool as_bar) {
  constexpr int kBarWidth = 30;
  const double done = std::clamp(job.fraction_done(progress), 0.0, 1.0);
  const auto text = fmt::format("{:.0f}% read, {}", done * 100, summary(progress.counts, settings));
  if (!as_bar) return log::info("{}: {}", job.verb, text);
  log::show_status(fmt::format("{} [{:<{}}] {}", job.verb, std::string(static_cast<std::size_t>(done * kBarWidth), '#'),
                               kBarWidth, text));
}

/// The table is read at the first invalid event, so that a role that may not read it can still make a dry run.
std::function<std::string(const std::string&)> excuses_for_dry_run(const Settings& settings, bool would_park) {
  return [would_park, address = settings.postgres, slot = settings.slot,
          state = std::optional<DeliveryState>{}](const std::string& id) mutable -> std::string {
    try {
      if (!state) {
        PgConnection sql{address};
        state.emplace(sql, slot);
      }
      if (const auto kind = state->set_aside_as(id)) return "it is " + name_of(*kind);
    } catch (const Error& error) {
      if (error.sqlstate() != "42501") throw;
    }
    return would_park ? "it would be parked" : "";
  };
}

}  // namespace

Settings for_sending_again(Settings given) {
  auto& pipeline = given.pipeline;
  pipeline.on_invalid = given.policies.on_invalid.value_or(Policy::hold);
  // The relay would retry a deferred event with its own settings, which may send it somewhere else.
  if (given.policies.on_unroutable != Policy::defer)
    pipeline.on_unroutable = given.policies.on_unroutable.value_or(Policy::hold);
  if (!given.mapping.to_queues.empty()) {
    given.cleanup = {};
    pipeline.on_unroutable = Policy::hold;  // it means that the queue is missing
    pipeline.allowed_unroutable.clear();
  }
  // The relay could not send a scheduled event to just one queue.
  if (!given.dry_run && given.destination_kind() != DestinationKind::stream)
    pipeline.not_yet_due = given.mapping.to_queues.empty() ? NotYetDue::schedule : NotYetDue::leave_out;
  if (given.dry_run) {
    given.cleanup = {};
    pipeline.excuse = excuses_for_dry_run(given, pipeline.on_invalid == Policy::park);
    pipeline.on_invalid = pipeline.on_unroutable = Policy::hold;  // so it needs no right to park
  }
  return given;
}

Settings for_repeating(const Settings& given) {
  auto settings = for_sending_again(given);
  settings.mapping.mark_as_replay = true;
  if (settings.dry_run || settings.destination_kind() == DestinationKind::stream) return settings;
  PgConnection sql{settings.postgres};
  const auto reason = fmt::format(
      "it could overtake an event of its key that is set aside; see {} and {}, or give --ordering-key '' to send it "
      "all the same, to any partition",
      suggest_listing(SetAsideKind::deferred), suggest_listing(SetAsideKind::parked));
  settings.pipeline.obstacle = [reason, guard = std::make_shared<OvertakingGuard>(sql, settings.slot)](
                                   const Event& event, const std::string& id, OrderingKey key, Route route) {
    return guard->lets_pass(event, id, key, route) ? "" : reason;
  };
  return settings;
}

Counts resend(const Settings& settings, const Resend& job) {
  catch_stop_signals();
  const bool dry_run = settings.dry_run;
  auto config = settings.pipeline;
  config.patience = settings.patience();
  config.waits_for_sink = dry_run;
  config.on_retired = job.on_retired;
  const auto destination = settings.make_destination(settings.destination_record(RecordAccess::read));
  if (const auto caveat = destination->caveat_of_resending(); !dry_run && !caveat.empty())
    log::warning("{}: {}", job.verb, caveat);
  const auto sink = dry_run ? make_dry_run_sink(*destination, job.delivery) : destination->open_sink();
  const auto store = make_postgres_store(settings.postgres, settings.capture(job.tables), settings.cleanup);
  auto mapping = settings.make_mapping();
  Pipeline pipeline{job.source, *sink, *store, mapping, config};

  // A bar would be torn up by messages that are printed to the same terminal.
  const bool as_bar = isatty(STDERR_FILENO) != 0 && (!dry_run || isatty(STDOUT_FILENO) == 0);
  const Duration interval = as_bar ? 100ms : 2s;
  auto show_at = Clock::now() + interval;
  std::optional<Error> failure;
  try {
    const auto status = drive(pipeline, [&](Instant now, Wait& wait) {
      if (now >= show_at) {
        show_progress(job, pipeline.progress(), settings, as_bar);
        show_at = now + interval;
      }
      wait.until(show_at);
    });
    drive_to_close(pipeline);
    if (status == Pipeline::Status::stopped) failure.emplace(Fault::temporary, job.verb + " was interrupted");
  } catch (const Error& error) {
    failure = error;
  }
  log::show_status({});

  const auto progress = pipeline.progress();
  // Nothing was sent, so there is nothing to count or to resume.
  if (failure && failure->fault() != Fault::temporary && progress.counts.published == 0) throw Error{*failure};
  const auto counts = fmt::format("{}: {}", job.verb, summary(progress.counts, settings));
  // In a dry run, stdout holds the messages and nothing else.
  dry_run ? log::info("{}", counts) : say(counts);
  if (!failure) return progress.counts;
  const auto flags = job.resume_flags(progress);
  log::warning("{} is not complete; resume with {}", job.verb, flags.empty() ? "the same command" : flags);
  throw Error{*failure};
}

}  // namespace outbox
