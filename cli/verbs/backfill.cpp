#include "cdc/source/backfill_source.h"

#include <fmt/core.h>

#include "base/text.h"
#include "cli/verbs/resend.h"
#include "cli/verbs/verbs.h"

namespace outbox {

int backfill(const Settings& given) {
  // Sending the whole table has to be asked for, and not follow from a forgotten flag or an empty variable.
  if (given.all == !given.resend.backfill.condition.empty()) {
    throw Error{Fault::config, "backfill needs either --where or --all", "for example --where 'dispatched_at IS NULL'"};
  }
  if (given.resend.backfill.take_over && (given.dry_run || !given.mapping.matches.empty() ||
                                          !given.mapping.to_queues.empty() || !given.message_prefix.empty())) {
    throw Error{Fault::config, "--take-over moves the slot past every row that it does not send",
                "it cannot go with --dry-run, --match, --to-queue or --message-prefix"};
  }
  const auto settings = for_repeating(given);
  auto choice = settings.dry_run ? TableChoice::preview : TableChoice::by_name;
  if (settings.resend.backfill.take_over) choice = TableChoice::whole_slot;
  Backfill rows{settings.postgres, settings.capture(choice), resend_needs(settings), settings.resend.backfill};

  const auto fraction_done = [&](const Progress& progress) {
    const auto& counts = progress.counts;
    return static_cast<double>(counts.confirmed + counts.parked + counts.scheduled + counts.dropped + counts.allowed +
                               counts.unmatched) /
           static_cast<double>(std::max<std::uint64_t>(rows.total_rows(), 1));
  };
  const auto resume_flags = [&](const Progress&) {
    const auto condition = rows.remaining();
    return condition.empty() ? "--all" : "--where " + shell_word(condition);
  };
  resend(settings, {"backfill", rows.source(), fraction_done, resume_flags,
                    [&](const Event& event) { rows.passed(event); }, nullptr, TableChoice::by_name});
  // resend() throws unless every row is settled, so the slot moves last here too.
  if (settings.resend.backfill.take_over) {
    say(fmt::format("slot {} now starts at LSN {}, after these rows", settings.slot, rows.advance_slot().str()));
  }
  return 0;
}

}  // namespace outbox
