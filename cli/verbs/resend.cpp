#include "cli/verbs/resend.h"

#include <unistd.h>

#include <algorithm>

#include "base/signals.h"
#include "base/suggestion.h"
#include "cdc/store/postgres_store.h"
#include "cdc/store/set_aside.h"
#include "cli/dry_run_sink.h"
#include "cli/loop.h"
#include "cli/verbs/verbs.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

std::string summary(const Counts& counts, const Settings& settings) {
  const bool dry_run = settings.resend.dry_run;
  auto text = fmt::format("{} {}", counts.confirmed, dry_run ? "printed" : "confirmed");
  for (const auto& [count, what] :
       {std::pair{counts.parked,
                  settings.resend.set_aside_kind == SetAsideKind::deferred ? "still deferred" : "parked"},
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

}  // namespace

Settings for_sending_again(Settings given) {
  auto& pipeline = given.pipeline;
  // The relay would retry such an event with its own settings, which may send it somewhere else.
  pipeline.on_nack = Policy::hold;
  if (pipeline.on_unroutable == Policy::defer) pipeline.on_unroutable = Policy::hold;
  if (!given.mapping.to_queues.empty()) {
    given.cleanup = {};
    pipeline.on_unroutable = Policy::hold;  // it means that the queue is missing
    pipeline.allowed_unroutable.clear();
  }
  if (given.resend.dry_run) {
    given.cleanup = {};
    if (given.pipeline.on_invalid == Policy::park) given.pipeline.on_invalid = Policy::drop;  // names it and goes on
    given.pipeline.on_unroutable = Policy::hold;  // nothing is returned, so it needs no right to park
  }
  return given;
}

void require_nothing_to_overtake(const Settings& settings) {
  if (!settings.pipeline.window.strict_order || settings.resend.dry_run) return;
  PgConnection sql{settings.postgres};
  if (count_entries(sql, SetAsideKind::deferred, settings.slot) == 0) return;
  throw Error{Fault::temporary, fmt::format("slot {} has deferred events, which this could overtake", settings.slot),
              fmt::format("let the relay catch up or run {}; or else give --strict-order=false",
                          suggest("parked retry --deferred --all"))};
}

Counts resend(const Settings& settings, const Resend& job) {
  catch_stop_signals();
  const bool dry_run = settings.resend.dry_run;
  auto config = settings.pipeline;
  config.patience = settings.timeout();
  config.waits_for_sink = dry_run;
  config.on_retired = job.on_retired;
  const auto destination = settings.make_destination();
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
