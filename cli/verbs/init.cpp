#include <fmt/core.h>

#include "cdc/admin/setup_steps.h"
#include "cli/verbs/verbs.h"

namespace outbox {
namespace {

/// A table of another name may be a typo for one that exists, so it is made only on request.
TableCreation table_creation(const Settings& settings) {
  if (settings.init.no_create_table) return TableCreation::left_to_migrations;
  const auto table = settings.capture().sole_table();
  const bool is_default = table && table->name == kDefaultTable && (table->schema.empty() || table->schema == "public");
  return settings.init.create_table || is_default ? TableCreation::if_missing : TableCreation::not_asked;
}

/// With no server to ask, it assumes what works everywhere: pgoutput, and the schema public.
void print_sql(const Settings& settings) {
  const auto& setup = settings.init.setup;
  const auto capture = settings.capture();
  SlotPlan plan{capture.sole_table(),        setup.plugin.value_or(Plugin::pgoutput),
                settings.history != Bytes{}, setup.failover,
                setup.detect_moves,          setup.extend_schema,
                capture.names_several()};
  if (plan.table && plan.table->schema.empty()) plan.table->schema = "public";
  const auto user = user_of(settings.postgres.conninfo);
  fmt::print("{}", setup_script(capture, plan, table_creation(settings) == TableCreation::if_missing, settings.cleanup,
                                user.empty() ? "outbox_relay" : user));
}

}  // namespace

int init(const Settings& settings) {
  using enum InitSettings::Servers;
  if (settings.init.print_sql) {
    print_sql(settings);
    return 0;
  }
  const auto target = settings.make_destination();
  if (settings.init.servers != postgres) target->require_declarable();  // so that the database is not left half set up

  if (settings.init.servers == both || settings.init.servers == postgres) {
    auto options = settings.init.setup;
    options.table = table_creation(settings);
    options.parks = settings.store_needs().sets_aside();
    set_up_database(settings.postgres, settings.capture(), settings.history, options, say);
  }
  if (settings.init.servers != postgres) target->declare(say);
  return 0;
}

}  // namespace outbox
