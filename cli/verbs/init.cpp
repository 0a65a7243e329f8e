#include <fmt/core.h>

#include "cdc/admin/setup_script.h"
#include "cli/verbs/verbs.h"

namespace outbox {
namespace {

/// A table of another name may be a typo for one that exists, so it is made only on request.
TableCreation table_creation(const Settings& settings) {
  if (settings.init.no_create_table) return TableCreation::left_to_migrations;
  const auto tables = settings.table_patterns();
  const bool is_default =
      tables.size() == 1 && (tables.front().str() == kDefaultTable || tables.front().str() == "public.outbox");
  return settings.init.create_table || is_default ? TableCreation::if_missing : TableCreation::not_asked;
}

/// With no server to ask, it assumes what works everywhere: pgoutput, and the schema public.
void print_sql(const Settings& settings) {
  const auto& setup = settings.init.setup;
  const auto capture = settings.capture();
  SetupPlan plan{.config = capture,
                 .tables = Selection{capture.tables},
                 .sections = Selection{capture.sections},
                 .plugin = setup.plugin.value_or(Plugin::pgoutput),
                 .history = settings.history != Bytes{},
                 .failover = setup.failover.value_or(false),
                 .extend_schema = setup.extend_schema};
  for (const auto& pattern : capture.tables) {
    if (pattern.is_wild() || table_creation(settings) != TableCreation::if_missing) continue;
    plan.tables_to_create.push_back({pattern.text.schema.empty() ? "public" : pattern.text.schema, pattern.text.name});
  }
  const auto user = user_of(settings.postgres.conninfo);
  fmt::print("{}", setup_script(plan, settings.cleanup, user.empty() ? "outbox_relay" : user));
}

}  // namespace

int init(const Settings& settings) {
  using enum InitSettings::Servers;
  if (settings.init.print_sql) {
    print_sql(settings);
    return 0;
  }
  const auto access = settings.dry_run ? RecordAccess::read : RecordAccess::read_and_write;
  const auto target = settings.make_destination(settings.init.servers == both ? settings.destination_record(access)
                                                                              : DestinationRecord{});
  bool would_change = false;
  const auto report = [&](const std::string& line) {
    would_change = would_change || line.starts_with("would ");
    say(line);
  };
  if (settings.init.servers != postgres) target->require_declarable();  // so that the database is not left half set up

  if (settings.init.servers == both || settings.init.servers == postgres) {
    auto options = settings.init.setup;
    options.table = table_creation(settings);
    options.dry_run = settings.dry_run;
    options.parks = settings.store_needs().sets_aside;
    set_up_database(settings.postgres, settings.capture(), settings.history, options, report);
  }
  if (settings.init.servers != postgres) target->declare(report);
  if (settings.dry_run) say(would_change ? "this was a dry run, so nothing has changed" : "nothing would change");
  return 0;
}

}  // namespace outbox
