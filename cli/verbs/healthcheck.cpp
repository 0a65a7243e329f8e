#include "cli/verbs/verbs.h"

namespace outbox {

int healthcheck(const Settings& settings) {
  if (!settings.run.listen)
    throw Error{Fault::temporary, "healthcheck has no relay to ask", "give it the relay's --listen"};
  require_healthy(*settings.run.listen);
  say("ok");
  return 0;
}

// It shares the environment of a relay that may be up in spite of the same mistake, and must not get that restarted.
int healthcheck_despite(const Error& refusal, const Settings& settings) {
  if (!settings.run.listen) throw Error{refusal};
  return healthcheck(settings);
}

}  // namespace outbox
