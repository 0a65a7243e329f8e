#include "cdc/admin/setup_script.h"

#include <fmt/core.h>

#include <utility>

namespace outbox {
namespace {

std::string step_script(const SetupStep& step) {
  const auto heading = step.remark.empty() ? "\n" : "\n-- " + step.remark + "\n";
  if (step.for_each_table.empty()) return heading + step.statement();
  return heading + do_block(fmt::format(R"(  DECLARE next record; is_first boolean := true; BEGIN
    FOR next IN {} LOOP
      IF NOT is_first THEN COMMIT; END IF;
      is_first := false;
      EXECUTE next.statement;
    END LOOP;
  END;)",
                                        step.for_each_table));
}

/// `init` has refused a missing table before it comes to any step.
std::string named_tables_script(const CaptureConfig& config) {
  std::string tests;
  for (const auto& pattern : config.tables) {
    if (pattern.is_wild()) continue;
    const TableName table{pattern.text.schema.empty() ? "public" : pattern.text.schema, pattern.text.name};
    tests += fmt::format("  PERFORM {}::regclass;\n", quote_text(table.sql()));
  }
  return tests.empty() ? "" : "\n-- Each table that is given by name has to exist.\n" + do_block(tests);
}

/// It comes first, so that an administrator who may not create the role is stopped before anything is made.
std::string role_script(const std::string& role) {
  return "\n-- The right to replicate is all that `run` needs. A managed service may have its own way to give it.\n" +
         do_block(fmt::format(R"(  IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = {0}) THEN
    CREATE ROLE {1} LOGIN; -- and give it a password
  END IF;
  IF (SELECT rolreplication OR rolsuper FROM pg_roles WHERE rolname = {0}) THEN RETURN; END IF;
  BEGIN
    IF to_regrole('rds_replication') IS NULL THEN
      ALTER ROLE {1} REPLICATION;
    ELSE
      GRANT rds_replication TO {1};
    END IF;
  EXCEPTION WHEN insufficient_privilege THEN
    RAISE WARNING 'role % may not replicate yet, and you may not allow it: %', {0}, SQLERRM
      USING HINT = 'Ask a superuser for ALTER ROLE ... REPLICATION, or see how your service gives that right.';
  END;)",
                              quote_text(role), quote_name(role)));
}

std::string grants_script(const std::string& slot, const CleanupConfig& cleanup, const std::string& role) {
  std::string privileges = "SELECT";
  if (cleanup.after_confirm == AfterConfirm::mark) privileges += ", UPDATE";
  if (cleanup.after_confirm == AfterConfirm::remove || cleanup.retain) privileges += ", DELETE";
  return "\n-- For backfill, and for --after-confirm as it is set now.\n" +
         do_block(fmt::format(R"(  DECLARE member record; BEGIN
    FOR member IN SELECT c.oid, relnamespace FROM outbox_relay.roster JOIN pg_class c ON c.oid = table_oid::oid
                   WHERE slot = {0} AND left_lsn IS NULL AND NOT (has_schema_privilege({1}, relnamespace, 'USAGE') AND
                         (SELECT bool_and(has_table_privilege({1}, c.oid, wanted)) FROM unnest(string_to_array('{2}', ', ')) wanted)) LOOP
      EXECUTE format('GRANT USAGE ON SCHEMA %s TO %I', member.relnamespace::regnamespace, {1});
      EXECUTE format('GRANT {2} ON %s TO %I', member.oid::regclass, {1});
    END LOOP;
  END;)",
                              quote_text(slot), quote_text(role), privileges));
}

}  // namespace

std::string setup_script(const SetupPlan& plan, const CleanupConfig& cleanup, const std::string& role) {
  const auto& slot = plan.config.slot;
  std::string script =
      R"(-- Run this with psql -v ON_ERROR_STOP=1, in the application's database, and not inside a transaction. Run it as a
-- superuser, or as a role that may replicate and owns the database and the table. It is safe to repeat.
-- The server needs wal_level = logical.
)";
  if (plan.plugin == Plugin::wal2json)
    script += "-- Where the server has output_plugin_libraries, it must list wal2json.\n";
  script += R"(SET search_path = pg_catalog, pg_temp;
SET client_encoding = 'UTF8';
SET client_min_messages = warning;
SET standard_conforming_strings = on;
SET jit = off;
)";
  script += role_script(role);
  bool has_tested_tables = false;
  for (const auto& step : plan.steps()) {
    if (step.kind > SetupStep::Kind::table && !std::exchange(has_tested_tables, true))
      script += named_tables_script(plan.config);
    script += step_script(step);
  }
  return script + grants_script(slot, cleanup, role) + "\n" +
         do_block(fmt::format(R"(  IF NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = '{0}') THEN
    RAISE WARNING 'slot {0} was not made again, so nothing captures new events'
      USING HINT = 'After a lost slot or prepare-upgrade, run outbox-relay init itself. Only that can look for a gap.';
  END IF;)",
                              slot));
}

}  // namespace outbox
