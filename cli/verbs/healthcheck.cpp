#include "cli/verbs/verbs.h"

namespace outbox {

int healthcheck(const Settings& settings) {
  if (!settings.listen)
    throw Error{Fault::temporary, "healthcheck has no relay to ask", "give it the relay's --listen"};
  require_healthy(*settings.listen);
  say("ok");
  return 0;
}

}  // namespace outbox
