#include <fmt/core.h>

#include "cdc/admin/setup_steps.h"
#include "cli/verbs/verbs.h"

namespace outbox {

int init(const Settings& settings) {
  if (settings.print_sql) {
    fmt::print("{}", setup_script(settings.database, settings.setup));
    return 0;
  }
  const auto exchange = settings.mapping.exchange.fixed();
  if (settings.with_amqp && !exchange && !settings.queues.empty()) {
    throw Error{Fault::config, "--queue needs one exchange to bind to, and --exchange is a template",
                "run `outbox-relay init --only amqp --exchange NAME --queue ...` for each exchange"};
  }
  if (settings.with_postgres) set_up_database(settings.database, settings.setup, say);
  if (!settings.with_amqp) return 0;

  declare_topology(settings.broker, exchange, settings.queues, say);
  if (!exchange) {
    say("declared no exchange, because rows choose theirs");
  } else if (settings.queues.empty()) {
    say("an event that no queue is bound for is held; if there is no queue yet, add --queue 'events=#'");
  }
  return 0;
}

}  // namespace outbox
