#include "cdc/admin/teardown.h"

#include "base/text.h"
#include "cli/verbs/verbs.h"

namespace outbox {

int teardown(const Settings& settings) {
  PgConnection sql{settings.postgres};
  const auto plan = plan_teardown(sql, settings.capture(TableChoice::every));
  if (plan.steps.empty()) {
    say("nothing to drop for slot " + settings.slot);
  } else if (!settings.teardown.yes) {
    for (const auto& step : plan.steps) say("would drop " + step.object);
    for (const auto& objection : plan.objections) say("would refuse without --force: " + objection);
    say("the outbox table and everything at the destination would stay; add --yes to go ahead");
  } else if (!plan.objections.empty() && !settings.teardown.force) {
    throw Error{Fault::temporary, "dropped nothing: " + join(plan.objections, "; "), "or give them up with --force"};
  } else {
    for (const auto& step : plan.steps) {
      step.drop();
      say("dropped " + step.object);
    }
  }
  return 0;
}

}  // namespace outbox
