#include "cdc/setup/apply.h"

#include <fmt/core.h>

#include <thread>

#include "base/suggestion.h"
#include "base/text.h"
#include "cdc/record/schema.h"
#include "cdc/slot/gaps.h"
#include "cdc/slot/requirements.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

void require_no_subscribers(PgConnection& sql, const std::string& slot, const Report& report) {
  const auto publications = sql.query("SELECT " + publications_to_subscribers_sql(slot) + " AS names").text("names");
  if (publications.empty()) return;
  report("each subscriber of publication " + publications + " needs this first:");
  const auto statements = subscriber_sql();
  for (const auto line : split(statements, '\n')) report("  " + std::string{line});
  throw Error{
      Fault::config,
      fmt::format("publication {} would send the relay's new tables to subscribers, which stop at one that they lack",
                  publications),
      "run the printed SQL on each, repeat this command with --extend-schema, and then refresh each subscription"};
}

/// An older relay would stop at a schema that it does not know.
void require_no_older_relay(PgConnection& sql) {
  const auto held = sql.query(R"(
    SELECT slot_name FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
     WHERE database = current_database() AND NOT temporary AND application_name ~ '^outbox-relay(/|$)')");
  if (!held.empty()) throw Error{Fault::config, "an older relay reads slot " + held.text("slot_name")};
}

}  // namespace

void take_setup_turn(PgConnection& sql) { sql.query("SELECT pg_advisory_lock(hashtext('outbox_relay init'))"); }

bool apply_step(PgConnection& sql, const SetupStep& step) {
  if (!step.for_each_table.empty()) {
    const auto rows = sql.query(step.for_each_table);
    for (int row = 0; row < rows.size(); ++row)
      query_when_unlocked(sql, rows.text("name", row), rows.text("statement", row));
    return !rows.empty();
  }
  if (!sql.holds(step.is_missing)) return false;
  if (step.kind == SetupStep::Kind::slot) {
    create_logical_slot(sql, step.statement());
  } else {
    sql.query(step.statement());
  }
  return true;
}

// The application's writers queue behind a waiting lock, so each attempt is short, and they get as long in between.
void query_when_unlocked(PgConnection& sql, const std::string& table, const std::string& statement) {
  for (const auto deadline = Clock::now() + sql.timeout();; std::this_thread::sleep_for(1500ms)) {
    try {
      sql.query(statement);
      return;
    } catch (const Error& error) {
      if (error.sqlstate() == "42501") {
        throw Error{
            error.fault(), fmt::format("table {}: {}", table, error.cause()),
            "run init as the owner of the table and of the publication, or give a DBA the script from --print-sql"};
      }
      if (error.sqlstate() != "55P03") throw;  // lock_not_available
      if (Clock::now() < deadline) continue;
      throw Error{Fault::temporary, fmt::format("an open transaction has written to table {}, or has locked it", table),
                  "let it end, and run init again"};
    }
  }
}

void preview_migration(PgConnection& sql, const std::string& slot, MigrationConsent consent, const Report& report) {
  const auto state = find_schema(sql);
  if (state == SchemaState::current) return;
  if (!consent.extend_schema) require_no_subscribers(sql, slot, report);
  report(fmt::format("would install {}{}", migration_steps(slot, consent).back().object,
                     state == SchemaState::outdated ? ", which stops any older relay" : ""));
}

void migrate(PgConnection& sql, const std::string& slot, MigrationConsent consent, const Report& report) {
  if (find_schema(sql) == SchemaState::current) return;
  if (!consent.extend_schema) require_no_subscribers(sql, slot, report);
  PgConnection migrating{sql.server_without_timeout()};
  migrating.query(fmt::format("SET lock_timeout = {}", sql.timeout().count()));
  for (const auto& step : migration_steps(slot, consent)) {
    try {
      migrating.query(step.statement());
    } catch (const Error& error) {
      if (error.sqlstate() == kLostTablesState) throw gap_error(error.cause());
      const auto cause = fmt::format("cannot install {}: {}", step.object, error.cause());
      // lock_not_available and deadlock_detected
      if (error.sqlstate() == "55P03" || error.sqlstate() == "40P01")
        throw Error{error.fault(), cause, "nothing has changed; let any backup end, and run init again"};
      if (error.sqlstate() == "42501")  // insufficient_privilege
        throw Error{error.fault(), cause, "run init as the owner of the schema, or of the database, or as a superuser"};
      throw Error{error.fault(), cause, error.remedy()};
    }
    report("installed " + step.object);
  }
}

void ensure_record(PgConnection& sql, const CaptureConfig& config, const Slot& slot) {
  if (const auto record = find_record(sql, slot.name)) {
    // Not as a standby: the active relay may lack the prefix.
    if (slot.holder_pid == 0 && record->message_prefix.empty() && !config.message_prefix.empty())
      sql.query("SELECT outbox_relay.widen_slot($1, $2, false)", {slot.name, config.message_prefix});
    return;
  }
  const auto plugin = plugin_of(slot);
  std::ignore = describe_capture(sql, config, plugin);
  require_free(slot);
  PgConnection recording{sql.server()};
  take_setup_turn(recording);
  try {
    if (!has_schema(recording)) {
      require_no_older_relay(recording);
      migrate(recording, slot.name, {}, [](const std::string&) {});
    }
    const SetupPlan plan{config, {recording, config.tables}, {recording, config.sections}, {}, plugin};
    for (const auto& step : plan.steps()) {
      if (step.kind == SetupStep::Kind::record && apply_step(recording, step)) log::info("made {}", step.object);
    }
  } catch (const Error& error) {
    if (error.fault() != Fault::config) throw;
    throw Error{Fault::config,
                fmt::format("slot {} has no record, and the relay cannot make one: {}", slot.name, error.cause()),
                fmt::format("run {} as an administrator", suggest("init --only postgres"))};
  }
}

}  // namespace outbox
