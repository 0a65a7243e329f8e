#include "cdc/source/replay_source.h"

#include <algorithm>

#include "cli/verbs/resend.h"
#include "cli/verbs/verbs.h"

namespace outbox {

int replay(const Settings& given) {
  const auto& request = given.resend.replay;
  if (!request.from && !request.since && !given.resend.from_earliest) {
    throw Error{Fault::config, "replay needs a start", "give --from-lsn (an LSN, or earliest) or --since"};
  }
  if (request.from && request.to && request.from > request.to) {
    throw Error{Fault::config, "--from-lsn is later than --to-lsn", "swap them"};
  }
  auto settings = for_repeating(given);
  settings.cleanup = {};  // rows are the live relay's to clean, and their ids may be in use again

  const auto plan = std::make_shared<ReplayPlan>();
  const auto source = make_replay_source(settings.postgres, settings.check_interval,
                                         settings.capture(TableChoice::some), resend_needs(settings), request, plan);
  const auto fraction_done = [&](const Progress& progress) {
    if (!plan->resolved) return 0.0;
    return static_cast<double>(progress.position.since(plan->start).count) /
           static_cast<double>(plan->end.since(plan->start).count + 1);
  };
  // Spans are spelled out, because they would mean a later time by then.
  const auto resume_flags = [&](const Progress& progress) {
    if (!plan->resolved) return std::string{};
    auto flags = "--from-lsn " + std::min(std::max(progress.position, plan->start), plan->end.before({1})).str();
    flags += " --to-lsn " + plan->end.before({1}).str();
    if (plan->since) flags += " --since " + format_time(*plan->since);
    if (plan->until) flags += " --until " + format_time(*plan->until);
    return flags;
  };
  std::optional<DeliveryState> delivery;
  if (settings.dry_run) {
    PgConnection sql{settings.postgres};
    delivery.emplace(sql, settings.slot);
  }
  resend(settings, {"replay", *source, fraction_done, resume_flags, {}, delivery ? &*delivery : nullptr});
  return 0;
}

}  // namespace outbox
