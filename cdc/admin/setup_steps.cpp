#include "cdc/admin/setup_steps.h"

#include <fmt/core.h>

#include "base/text.h"
#include "cdc/admin/joining.h"
#include "cdc/slot/audit.h"
#include "cdc/slot/history.h"
#include "cdc/slot/position_record.h"
#include "schemas.h"

namespace outbox {
namespace {

using Kind = SetupStep::Kind;

std::string any_in(std::string_view table, std::string_view column, std::string_view value) {
  return fmt::format("EXISTS (SELECT FROM {} WHERE {} = {})", table, column, quote_text(value));
}

std::string none_in(std::string_view table, std::string_view column, std::string_view value) {
  return "NOT " + any_in(table, column, value);
}

std::string without_final_semicolon(const std::string& sql) { return sql.substr(0, sql.rfind(';')); }

SetupStep publication_step(const std::string& name, const std::optional<TableName>& table) {
  // Publishing updates or deletes would make them fail on a table without a replica identity.
  return {Kind::publication, "publication " + cite(name), none_in("pg_publication", "pubname", name),
          fmt::format("CREATE PUBLICATION {0}{1} WITH (publish = 'insert', publish_via_partition_root = true);\n"
                      "    COMMENT ON PUBLICATION {0} IS '{2}'",
                      quote_name(name), table ? " FOR TABLE " + table->sql() : "", kMadeByInit),
          "The publication must be committed before the slot is made."};
}

std::string create_slot_sql(const std::string& name, const SlotPlan& plan) {
  return fmt::format("SELECT pg_create_logical_replication_slot({}, '{}'{})", quote_text(name), name_of(plan.plugin),
                     plan.failover ? ", failover => true" : "");
}

SetupStep slot_step(const std::string& slot, const SlotPlan& plan) {
  return {
      Kind::slot, "slot " + slot,
      none_in("pg_replication_slots", "slot_name", slot) + "\n   AND " + none_in("outbox_relay.slots", "slot", slot),
      create_slot_sql(slot, plan),
      "A slot that has a record but is gone is not made again here: that would hide a loss."};
}

/// Not a cast to regclass, which needs USAGE on the table's schema.
std::string table_oid_sql(const SlotPlan& plan) {
  if (!plan.table) return "0";
  return fmt::format(
      "(SELECT pg_class.oid FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE nspname = {} AND "
      "relname = {})",
      quote_text(plan.table->schema), quote_text(plan.table->name));
}

std::string publication_sql(const CaptureConfig& config, const SlotPlan& plan) {
  return quote_text(plan.plugin == Plugin::pgoutput ? config.publication : "");
}

SetupStep positions_step() {
  // The trigger is made in the same transaction as all the rest, and goes when release 0.1.0 tears the other tables
  // down.
  return {Kind::positions, "table outbox_relay.positions (with stalls, deferred and tables)",
          "NOT EXISTS (SELECT FROM pg_trigger WHERE tgname = 'forget_position' AND tgrelid = "
          "'outbox_relay.slots'::regclass)",
          without_final_semicolon(fmt::format("{}\n{}\n{}\n{}", added_tables_sql(), schemas::deferred_functions_sql,
                                              schemas::position_functions_sql, schemas::table_functions_sql))};
}

/// This comes before the slot is made, so that the new slot is never ahead of the last one's position.
SetupStep arming_step(const CaptureConfig& config, const SlotPlan& plan) {
  const auto arms = plan.detect_moves.value_or(true);
  auto is_needed = slot_step(config.slot, plan).is_missing;
  if (plan.detect_moves)
    is_needed += fmt::format(
        "\n    OR {}", none_in("outbox_relay.positions", arms ? "armed AND slot" : "NOT armed AND slot", config.slot));
  return {Kind::arming, "slot " + config.slot, is_needed,
          fmt::format(R"(INSERT INTO outbox_relay.positions AS p (slot, armed, capture_stamp, origin, written_by)
    SELECT {0}, {1}, CASE WHEN {2} THEN {3} END, outbox_relay.origin(), pg_current_xact_id()::xid
        ON CONFLICT (slot) DO UPDATE
       SET armed = excluded.armed, origin = excluded.origin, written_by = excluded.written_by,
           capture_stamp = coalesce(excluded.capture_stamp, CASE WHEN {4} THEN p.capture_stamp END),
           settled_lsn = (SELECT p.settled_lsn FROM pg_replication_slots
                           WHERE slot_name = p.slot AND {4} AND p.settled_lsn BETWEEN confirmed_flush_lsn AND pg_current_wal_lsn()))",
                      quote_text(config.slot), arms, none_in("pg_replication_slots", "slot_name", config.slot),
                      capture_stamp_sql(table_oid_sql(plan), publication_sql(config, plan)), kWrittenHere),
          "Once a slot is armed, moving it past its recorded position stops the relay. A position that it is past is "
          "forgotten."};
}

/// A relay that holds the slot may be one that does not record, so it is left to write the first position itself.
SetupStep position_step(const std::string& slot) {
  return {Kind::position, "the position of slot " + slot,
          any_in("outbox_relay.positions", "settled_lsn IS NULL AND slot", slot),
          fmt::format(R"(UPDATE outbox_relay.positions
       SET settled_lsn = confirmed_flush_lsn, commit_lsn = NULL, settled_events = 0,
           origin = outbox_relay.origin(), timeline = outbox_relay.timeline(), written_by = pg_current_xact_id()::xid
      FROM pg_replication_slots WHERE slot = {} AND settled_lsn IS NULL AND slot_name = slot AND NOT active)",
                      quote_text(slot)),
          "The first position is the slot's own."};
}

/// It goes by the plugin that the slot really has, since a script may find a slot that was made with the other.
SetupStep record_step(const CaptureConfig& config, const SlotPlan& plan) {
  const auto table_oid = table_oid_sql(plan);
  const auto publication = publication_sql(config, plan);
  return {
      Kind::record, "the record of slot " + config.slot, none_in("outbox_relay.slots", "slot", config.slot),
      fmt::format(
          R"(INSERT INTO outbox_relay.slots (slot, table_name, table_oid, publication, membership_oid, name_stamp, message_prefix)
    SELECT slot_name, {}, {}, {},
           coalesce(CASE plugin WHEN 'pgoutput' THEN {} END, 0),
           coalesce(CASE plugin WHEN 'wal2json' THEN {} END, ''),
           {}
      FROM pg_replication_slots WHERE slot_name = {}
        ON CONFLICT (slot) DO UPDATE
       SET table_name = excluded.table_name, table_oid = excluded.table_oid, publication = excluded.publication,
           membership_oid = excluded.membership_oid, name_stamp = excluded.name_stamp,
           message_prefix = excluded.message_prefix, noticed_break = '', recorded_at = now())",
          quote_text(plan.table ? plan.table->str() : ""), table_oid, publication,
          membership_sql(publication, table_oid), name_stamp_sql(table_oid), quote_text(config.message_prefix),
          quote_text(config.slot)),
      "The relay compares the table and the publication with this record, to notice a gap."};
}

SetupStep conversion_step(const std::string& slot) {
  return {Kind::conversion, "slot " + slot,
          any_in("outbox_relay.slots", fmt::format("table_name <> {} AND slot", quote_text(kSeveralTables)), slot),
          fmt::format("CALL outbox_relay.serve_several({}, {})", quote_text(slot), quote_text(kSeveralTables)),
          "A slot that serves one table is made ready for more."};
}

/// The OID only has to differ from 0, which would mean no table.
SetupStep roster_record_step(const CaptureConfig& config, const SlotPlan& plan) {
  return {
      Kind::record, "the record of slot " + config.slot, none_in("outbox_relay.slots", "slot", config.slot),
      fmt::format(
          R"(INSERT INTO outbox_relay.slots (slot, table_name, table_oid, publication, membership_oid, name_stamp, message_prefix)
    SELECT slot_name, {}, 1, {}, 0, '', {} FROM pg_replication_slots WHERE slot_name = {}
        ON CONFLICT (slot) DO UPDATE
       SET publication = excluded.publication, message_prefix = excluded.message_prefix, noticed_break = '', recorded_at = now())",
          quote_text(kSeveralTables), publication_sql(config, plan), quote_text(config.message_prefix),
          quote_text(config.slot)),
      "The slot's tables are in outbox_relay.tables."};
}

SetupStep history_step(const std::string& slot, const SlotPlan& plan) {
  const auto name = history_slot_name(slot);
  return {Kind::history, "slot " + name,
          fmt::format("{}\n   AND {}", any_in("pg_replication_slots", "slot_name", slot),
                      none_in("pg_replication_slots", "slot_name", name)),
          // A copy reaches as far back as the live slot, but loses the failover flag.
          plan.failover ? create_slot_sql(name, plan) : "SELECT " + copy_as_history_sql(slot),
          "This slot trails the first, and keeps the WAL that `replay` reads."};
}

std::string do_block(const std::string& body) {
  auto tag = std::string{"$init$"};
  while (body.find(tag) != std::string::npos) tag.insert(1, "_");  // a name may hold anything
  return fmt::format("DO {0} BEGIN\n{1}\nEND {0};\n", tag, body);
}

/// The step with its condition, so that it does nothing where its object exists.
std::string as_script(const SetupStep& step, const SlotPlan& plan) {
  const auto heading = step.remark.empty() ? "\n" : "\n-- " + step.remark + "\n";
  const auto guarded = fmt::format("  IF {} THEN\n    {};\n  END IF;", step.is_missing, step.create);
  switch (step.kind) {
    case Kind::table:
    case Kind::bookkeeping: return heading + step.create + ";\n";  // the files in schemas/ say IF NOT EXISTS
    case Kind::slot:
    case Kind::history: return fmt::format("{}{}\n WHERE {};\n", heading, step.create, step.is_missing);
    case Kind::positions:
      return heading +
             do_block(fmt::format(R"(  IF NOT ({0}) THEN RETURN; END IF;
  IF {1} AND {2} IS NOT NULL THEN
    RAISE WARNING 'outbox_relay.positions was not added, because a publication would send it to subscribers that lack it'
      USING HINT = 'Run the CREATE TABLE statements below on each, then print this script again with --extend-schema.';
    RETURN;
  END IF;

{3};)",
                                  step.is_missing, !plan.extend_schema, kPublicationsOfOurSchema, step.create));
    case Kind::arming:
    case Kind::position:
      return heading + do_block("  IF to_regclass('outbox_relay.positions') IS NULL THEN RETURN; END IF;\n" + guarded);
    default: return heading + do_block(guarded);
  }
}

/// Only the script has this and the grants. `init` itself leaves rights to the administrator who runs it.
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

std::string grants_script(const std::string& slot, const SlotPlan& plan, const CleanupConfig& cleanup,
                          const std::string& role) {
  const auto& table = plan.table;
  auto script =
      fmt::format(R"(
-- To write down a gap that it finds.
GRANT UPDATE (noticed_break) ON outbox_relay.slots TO {0};

-- For parking.
GRANT SELECT, INSERT, UPDATE, DELETE ON outbox_relay.parked, outbox_relay.park_requests TO {0};

-- For deferring.
{1})",
                  quote_name(role),
                  do_block(fmt::format("  IF to_regclass('outbox_relay.deferred') IS NULL THEN RETURN; END IF;\n  "
                                       "GRANT SELECT, INSERT, UPDATE, DELETE ON outbox_relay.deferred TO {};",
                                       quote_name(role))));
  if (!table && !plan.has_several_tables) return script;
  std::string privileges = "SELECT";
  if (cleanup.after_confirm == AfterConfirm::mark) privileges += ", UPDATE";
  if (cleanup.after_confirm == AfterConfirm::remove || cleanup.retain) privileges += ", DELETE";
  script += "\n-- For backfill, and for --after-confirm as it is set now.\n";
  if (plan.has_several_tables) {
    return script + do_block(fmt::format(R"(  DECLARE member record; BEGIN
    FOR member IN SELECT c.oid, relnamespace FROM outbox_relay.tables JOIN pg_class c ON c.oid = table_oid
                   WHERE slot = {0} AND left_lsn IS NULL AND NOT (has_schema_privilege({1}, relnamespace, 'USAGE') AND
                         (SELECT bool_and(has_table_privilege({1}, c.oid, wanted)) FROM unnest(string_to_array('{2}', ', ')) wanted)) LOOP
      EXECUTE format('GRANT USAGE ON SCHEMA %s TO %I', member.relnamespace::regnamespace, {1});
      EXECUTE format('GRANT {2} ON %s TO %I', member.oid::regclass, {1});
    END LOOP;
  END;)",
                                         quote_text(slot), quote_text(role), privileges));
  }
  return script + fmt::format(R"(GRANT USAGE ON SCHEMA {0} TO {1};
GRANT {2} ON {3} TO {1};
)",
                              quote_name(table->schema), quote_name(role), privileges, table->sql());
}

}  // namespace

std::string added_tables_sql() {
  return fmt::format("{}\n{}\n{}", schemas::positions_sql, schemas::deferred_sql, schemas::tables_sql);
}

std::vector<SetupStep> table_steps(const TableName& table) {
  return {{Kind::table_schema, "schema " + show_name(table.schema), none_in("pg_namespace", "nspname", table.schema),
           "CREATE SCHEMA " + quote_name(table.schema)},
          {Kind::table, "table " + table.str(), fmt::format("to_regclass({}) IS NULL", quote_text(table.sql())),
           without_final_semicolon(
               replace_all(schemas::outbox_sql, "IF NOT EXISTS outbox (", "IF NOT EXISTS " + table.sql() + " ("))}};
}

std::vector<SetupStep> slot_steps(const CaptureConfig& config, const SlotPlan& plan) {
  std::vector<SetupStep> steps{
      {Kind::bookkeeping, "schema outbox_relay", fmt::format("NOT {}", kBookkeepingIsWhole),
       without_final_semicolon(fmt::format("{}\n{}", schemas::bookkeeping_sql, schemas::parked_sql))}};
  steps.push_back(positions_step());
  // pgoutput looks for the publication as of each change, so it has to be older than the slot.
  if (plan.plugin == Plugin::pgoutput) steps.push_back(publication_step(config.publication, plan.table));
  steps.push_back(arming_step(config, plan));
  steps.push_back(slot_step(config.slot, plan));
  if (plan.has_several_tables) steps.push_back(conversion_step(config.slot));
  steps.push_back(plan.has_several_tables ? roster_record_step(config, plan) : record_step(config, plan));
  steps.push_back(position_step(config.slot));
  if (plan.history && !history_slot_name(config.slot).empty()) steps.push_back(history_step(config.slot, plan));
  return steps;
}

std::string setup_script(const CaptureConfig& config, const SlotPlan& plan, bool create_table,
                         const CleanupConfig& cleanup, const std::string& role) {
  std::string script =
      "-- Run this with psql -v ON_ERROR_STOP=1, in the application's database, and not inside a transaction. Run it "
      "as a\n"
      "-- superuser, or as a role that may replicate and owns the database and the table. It is safe to repeat.\n"
      "-- The server needs wal_level = logical.\n";
  if (plan.plugin == Plugin::wal2json)
    script += "-- Where the server has output_plugin_libraries, it must list wal2json.\n";
  script += "SET client_encoding = 'UTF8';\nSET standard_conforming_strings = on;\n";
  script += role_script(role);
  if (plan.table && create_table) {
    for (const auto& step : table_steps(*plan.table)) script += as_script(step, plan);
  }
  for (const auto& pattern : plan.has_several_tables&& create_table ? config.tables : std::vector<TablePattern>{}) {
    if (pattern.is_wild()) continue;
    for (const auto& step : table_steps(in_public(pattern).text)) script += as_script(step, plan);
  }
  for (const auto& step : slot_steps(config, plan)) script += as_script(step, plan);
  if (plan.has_several_tables)
    script += "\n-- Each table joins in a transaction of its own, which waits for those that are writing to it.\n" +
              do_block(joining_script(config));
  return script + grants_script(config.slot, plan, cleanup, role) + "\n" +
         do_block(fmt::format(R"(  IF {} THEN
    RAISE WARNING 'slot {} was not made again, so nothing captures new events'
      USING HINT = 'After a lost slot or prepare-upgrade, run outbox-relay init itself. Only that can look for a gap.';
  END IF;)",
                              none_in("pg_replication_slots", "slot_name", config.slot), config.slot));
}

}  // namespace outbox
