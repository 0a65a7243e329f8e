#include "cdc/setup/plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/text.h"
#include "cdc/decode/types.h"
#include "cdc/record/schema.h"
#include "cdc/slot/gaps.h"
#include "cdc/slot/guard.h"
#include "cdc/slot/history.h"
#include "schemas.h"

namespace outbox {
namespace {

using Kind = SetupStep::Kind;

std::string any_in(std::string_view table, std::string_view column, std::string_view value) {
  return fmt::format("EXISTS (SELECT FROM {} WHERE {} = {})", table, column, quote_text(value));
}

std::string has_slot_sql(const std::string& slot) { return any_in("pg_replication_slots", "slot_name", slot); }
std::string has_record_sql(const std::string& slot) { return any_in("outbox_relay.slots", "slot", slot); }

/// A query with a row for each table that the settings select, and the arguments of outbox_relay.enter_table(). A name
/// comes before a wildcard, so that it is what a table is recorded as matched by.
std::string selected_tables_sql(const SetupPlan& plan) {
  const auto& config = plan.config;
  std::vector<std::string> patterns;
  std::vector<std::int64_t> wildcards;
  for (const auto& pattern : config.tables) {
    patterns.push_back(pattern.str());
    wildcards.push_back(pattern.is_wild() ? 1 : 0);
  }
  std::vector<std::string> id_names{array_literal(config.column_rules(std::nullopt).at("id").names)};
  for (std::size_t section = 0; section < config.sections.size(); ++section)
    id_names.push_back(array_literal(config.column_rules(section).at("id").names));
  return fmt::format(R"((
    SELECT DISTINCT ON (m.oid) m.oid, ({0}::text[])[index + 1] AS matched_by, ({1}::boolean[])[index + 1] AS may_be_dropped,
           (SELECT attname FROM pg_attribute,
                   array_position(({2}::text[])[coalesce(section + 2, 1)]::text[], lower(replace(attname, '_', ''))) rank
             WHERE attrelid = m.oid AND rank > 0 ORDER BY rank LIMIT 1) AS id_column
      FROM ({3}) m
      LEFT JOIN (SELECT oid, min(index) AS section FROM ({4}) s GROUP BY oid) sections USING (oid)
     ORDER BY m.oid, may_be_dropped, index) selected)",
                     quote_text(array_literal(patterns)), quote_text(array_literal(wildcards)),
                     quote_text(array_literal(id_names)), plan.tables.matches_sql(), plan.sections.matches_sql());
}

// Not to_regclass(), which needs USAGE on the table's schema.
SetupStep table_step(const SetupPlan& plan, const TableName& table) {
  auto is_missing = fmt::format("NOT EXISTS ({})", Selection{std::vector{TablePattern{table}}}.matches_sql());
  // The slot's table may only have been renamed, and if it was dropped, that is a gap.
  if (!plan.accept_gap) {
    is_missing += fmt::format(
        "\n     AND NOT EXISTS (SELECT FROM outbox_relay.roster WHERE slot = {} AND table_name = format('%I.%I', {}, "
        "{}) "
        "AND left_lsn IS NULL AND NOT may_be_dropped)",
        quote_text(plan.config.slot), quote_text(table.schema), quote_text(table.name));
  }
  return {Kind::table, "table " + table.str(), "", is_missing,
          fmt::format("IF NOT {} THEN CREATE SCHEMA {}; END IF;\n{}", any_in("pg_namespace", "nspname", table.schema),
                      quote_name(table.schema),
                      replace_all(trim(schemas::outbox_sql), "IF NOT EXISTS outbox (", table.sql() + " ("))};
}

SetupStep publication_step(const std::string& name) {
  return {Kind::publication, "publication " + cite(name),
          "Publishing updates or deletes would make them fail on a table without a replica identity.",
          "NOT " + any_in("pg_publication", "pubname", name),
          fmt::format("CREATE PUBLICATION {0} WITH (publish = 'insert', publish_via_partition_root = true);\n"
                      "    COMMENT ON PUBLICATION {0} IS '{1}';",
                      quote_name(name), kMadeByInit)};
}

SetupStep publishing_step(const SetupPlan& plan) {
  const auto& config = plan.config;
  return {
      .kind = Kind::publishing,
      .object = "publication " + cite(config.publication),
      .remark = "pgoutput reads the publication as of each change, so it has to be complete before the slot is made.",
      .for_each_table = fmt::format(
          R"(SELECT oid::regclass AS name, format('SELECT outbox_relay.publish_table(%L, %L, %s::oid)', {0}, {1}, oid) AS statement
      FROM (SELECT oid FROM ({2}) m EXCEPT SELECT relid FROM pg_get_publication_tables({1})) unpublished
     WHERE NOT {3} ORDER BY oid)",
          quote_text(config.slot), quote_text(config.publication), plan.tables.matches_sql(),
          has_record_sql(config.slot))};
}

std::string create_slot_sql(const std::string& name, const SetupPlan& plan) {
  return fmt::format("pg_create_logical_replication_slot({}, '{}'{})", quote_text(name), name_of(plan.plugin),
                     plan.failover ? ", failover => true" : "");
}

// The setting tells the record that the slot has no past: none to audit, and no ids to keep.
SetupStep slot_step(const SetupPlan& plan) {
  const auto& slot = plan.config.slot;
  return {
      Kind::slot, "slot " + slot,
      "A slot that has a record but is gone is not made again here: that would hide a loss.",
      "NOT " + has_slot_sql(slot) + (plan.accept_gap ? "" : "\n     AND NOT " + has_record_sql(slot)),
      fmt::format("{}, set_config('outbox_relay.new_slot', {}, false)", create_slot_sql(slot, plan), quote_text(slot))};
}

SetupStep record_step(const SetupPlan& plan) {
  const auto& config = plan.config;
  const auto history = history_slot_name(config.slot);
  const auto refusal = fmt::format(
      "IF {} AND NOT {} THEN\n      RAISE '%', {} USING HINT = 'Run outbox-relay init itself.';\n    END IF;\n    ",
      has_slot_sql(history), has_record_sql(history), quote_text(describe_lost_record(config.slot)));
  // Only an older relay reads a slot that has no record. It can have come back before the migration had committed.
  const auto stop_reader = fmt::format(
      R"(PERFORM pg_terminate_backend(pid, 10000) FROM pg_replication_slots JOIN pg_stat_activity ON pid = active_pid
      WHERE slot_name = {} AND application_name ~ '^outbox-relay(/|$)';
    )",
      quote_text(config.slot));
  return {
      Kind::record, "the record of slot " + config.slot,
      "The relay compares the slot with this record, to notice a gap.", "NOT " + has_record_sql(config.slot),
      fmt::format(
          "{}PERFORM outbox_relay.record_slot({}, {}, {}, {});\n    {};\n    PERFORM outbox_relay.set_privileges();",
          (plan.accept_gap ? "" : refusal) + stop_reader, quote_text(config.slot), quote_text(config.publication),
          quote_text(config.message_prefix), config.names_several(), plan.enter_tables_sql())};
}

SetupStep widening_step(const CaptureConfig& config) {
  const auto slot = quote_text(config.slot);
  const auto prefix = quote_text(config.message_prefix);
  return {Kind::widening, "the record of slot " + config.slot,
          "A slot can gain a message prefix, or room for more tables.",
          fmt::format("EXISTS (SELECT FROM outbox_relay.slots WHERE slot = {} AND (message_prefix = '' AND {} <> '' OR "
                      "{} AND NOT names_tables))",
                      slot, prefix, config.names_several()),
          fmt::format("PERFORM outbox_relay.change_roster({0}, NULL), outbox_relay.widen_slot({0}, {1}, {2});", slot,
                      prefix, config.names_several())};
}

/// See outbox_relay.column_for().
nlohmann::json as_json(const ColumnRules& rules) {
  nlohmann::json all;
  for (const auto& [role, rule] : rules) {
    auto& types = (all[role] = {{"names", rule.names}, {"is_required", rule.is_required}})["types"] =
        nlohmann::json::array();
    for (const auto [oid, kind] : kSpecialTypes) {
      if (!rule.kinds.empty() && std::ranges::count(rule.kinds, kind) == 0) types.push_back(oid);
    }
  }
  return all;
}

SetupStep wildcards_step(const SetupPlan& plan) {
  const auto& config = plan.config;
  auto rules = nlohmann::json::array();
  for (const auto& pattern : config.tables) {
    if (!pattern.is_wild()) continue;
    auto schemas = pattern.text.schema.empty() ? plan.tables.search_path() : std::vector{pattern.text.schema};
    for (auto& schema : schemas) schema = like_pattern(schema, pattern.schema_is_wild);
    const auto section =
        static_cast<std::size_t>(std::ranges::find(config.sections, pattern) - config.sections.begin());
    rules.push_back({{"table", pattern.str()},
                     {"schemas", schemas},
                     {"name", like_pattern(pattern.text.name, pattern.name_is_wild)},
                     {"section", section},
                     {"columns", as_json(config.column_rules(section < config.sections.size() ? std::optional{section}
                                                                                              : std::nullopt))}});
  }
  const auto slot = quote_text(config.slot);
  const auto wanted = quote_text(rules.dump());
  return {Kind::wildcards, "the wildcards of slot " + config.slot,
          "outbox_relay.add_table() takes only a table that one of these matches.",
          fmt::format("EXISTS (SELECT FROM outbox_relay.slots WHERE slot = {} AND wildcards <> {})", slot, wanted),
          fmt::format("PERFORM outbox_relay.note_wildcards({}, {});", slot, wanted)};
}

SetupStep joining_step(const SetupPlan& plan) {
  return {
      .kind = Kind::joining,
      .object = "slot " + plan.config.slot,
      .remark = "Each further table joins in a transaction of its own, which waits for those that are writing to it.",
      .for_each_table = fmt::format(
          R"(SELECT oid::regclass AS name,
           format('SELECT outbox_relay.join_table(%L, %s, %L, %L, %L)', {0}, oid, matched_by, may_be_dropped, id_column) AS statement
      FROM {1}
     WHERE (SELECT names_tables OR {2} FROM outbox_relay.slots WHERE slot = {0}) AND (oid::bigint, matched_by) NOT IN (
            SELECT table_oid, matched_by FROM outbox_relay.roster WHERE slot = {0} AND left_lsn IS NULL)
     ORDER BY oid)",
          quote_text(plan.config.slot), selected_tables_sql(plan), plan.config.names_several())};
}

SetupStep guarding_step(const std::string& slot) {
  const auto name = guard_publication_name(slot);
  return {
      .kind = Kind::guarding,
      .object = "publication " + cite(name),
      .remark = "This publication makes PostgreSQL refuse SET UNLOGGED, which would hide rows from the slot.",
      .for_each_table = fmt::format(
          R"(SELECT c.oid::regclass AS name, format('SELECT outbox_relay.keep_logged(%L, %L, %L, %s::oid)', slot, {0}, '{1}', c.oid) AS statement
      FROM outbox_relay.roster t JOIN outbox_relay.slots USING (slot), LATERAL ({2}) parts JOIN pg_class c ON c.oid = member
     WHERE slot = {3} AND left_lsn IS NULL AND relkind = 'r' AND relpersistence = 'p' AND NOT EXISTS (
            SELECT FROM pg_publication_rel JOIN pg_publication p ON p.oid = prpubid WHERE prrelid = c.oid AND pubname IN ({0}, publication)))",
          quote_text(name), kMadeByInit, with_partitions_sql("t.table_oid"), quote_text(slot))};
}

// A copy reaches as far back as the live slot, but loses the failover flag.
SetupStep history_step(const SetupPlan& plan) {
  const auto& slot = plan.config.slot;
  const auto name = history_slot_name(slot);
  return {Kind::history, "slot " + name, "This slot trails the first, and keeps the WAL that `replay` reads.",
          fmt::format("{}\n     AND NOT {}", has_slot_sql(slot), has_slot_sql(name)),
          plan.failover ? create_slot_sql(name, plan) : copy_as_history_sql(slot)};
}

SetupStep privileges_step() {
  return {Kind::privileges, "the privileges on schema outbox_relay",
          "Only roles that may read the outbox may read the events that are set aside.",
          "EXISTS (SELECT FROM outbox_relay.privilege_changes())", "PERFORM outbox_relay.set_privileges();"};
}

// Version 1 has only the first two of these.
std::string refuse_lost_tables_sql() {
  return fmt::format(R"(    DECLARE lost text; BEGIN
      SELECT string_agg(name, ', ') FILTER (WHERE relation IS NULL) INTO lost
        FROM unnest('{{slots, positions, roster, set_aside_events}}'::text[]) WITH ORDINALITY tables (name, place),
             to_regclass('outbox_relay.' || name) relation
      HAVING bool_or(relation IS NOT NULL AND place > 2);
      IF lost IS NOT NULL THEN RAISE 'schema outbox_relay has lost table %, with what it held for every slot', lost USING ERRCODE = '{}'; END IF;
    END;
)",
                     kLostTablesState);
}

std::string refuse_subscribers_sql(const std::string& slot) {
  return fmt::format(R"(    IF {} IS NOT NULL THEN
      RAISE 'a publication would send the tables of schema outbox_relay to subscribers that lack them'
        USING HINT = 'outbox-relay init prints what to run on each. Then print this script again with --extend-schema.';
    END IF;
)",
                     publications_to_subscribers_sql(slot));
}

}  // namespace

// Making a slot decodes WAL. If that has another session's DDL, PostgreSQL loses track of PL/pgSQL's snapshot, and
// fails.
std::string SetupStep::statement() const {
  if (kind == Kind::slot || kind == Kind::history) return fmt::format("SELECT {}\n WHERE {};\n", create, is_missing);
  return do_block(fmt::format("  IF {} THEN\n    {}\n  END IF;", is_missing, create));
}

std::string SetupPlan::enter_tables_sql() const {
  return fmt::format(
      "PERFORM outbox_relay.enter_table({}, oid, matched_by, may_be_dropped, id_column, '0/0', NULL) FROM {}",
      quote_text(config.slot), selected_tables_sql(*this));
}

std::vector<SetupStep> SetupPlan::steps() const {
  auto all = migration_steps(config.slot, {extend_schema, accept_gap});
  for (const auto& table : tables_to_create) all.push_back(table_step(*this, table));
  if (plugin == Plugin::pgoutput) all.insert(all.end(), {publication_step(config.publication), publishing_step(*this)});
  all.insert(all.end(), {slot_step(*this), record_step(*this), widening_step(config), wildcards_step(*this),
                         joining_step(*this), guarding_step(config.slot)});
  if (history && !history_slot_name(config.slot).empty()) all.push_back(history_step(*this));
  all.push_back(privileges_step());
  return all;
}

// The version can be read only once its table is known to exist, so the step tests that itself. Every migration is
// safe to repeat, which is how an incomplete schema is mended.
std::vector<SetupStep> migration_steps(const std::string& slot, MigrationConsent consent) {
  const auto guards = (consent.accept_gap ? "" : refuse_lost_tables_sql()) +
                      (consent.extend_schema ? "" : refuse_subscribers_sql(slot));
  std::vector<SetupStep> steps;
  steps.reserve(schemas::migrations.size());
  for (const auto& [version, statements] : schemas::migrations) {
    steps.push_back({Kind::migration, fmt::format("version {} of schema outbox_relay", version),
                     "This stops any older relay, which loses nothing by it.", "true",
                     fmt::format(R"(IF to_regclass('outbox_relay.schema_version') IS NOT NULL THEN
      IF (SELECT max(version) > {0} FROM outbox_relay.schema_version) THEN RAISE 'schema outbox_relay is of a later release'; END IF;
      IF (SELECT max(version) >= {1} FROM outbox_relay.schema_version) AND {2} THEN
        IF {3} THEN RETURN; END IF;
      END IF;
    END IF;
{4}
{5})",
                                 schemas::migrations.back().version, version, has_relations_sql(), kHasFunctionsSql,
                                 guards, statements)});
  }
  return steps;
}

// A subscriber has a pgoutput slot. Before the first version, there is nobody to protect if there is no such slot.
std::string publications_to_subscribers_sql(const std::string& slot) {
  return fmt::format(R"((SELECT string_agg(quote_ident(pubname), ', ') FROM pg_publication p
         WHERE (puballtables OR EXISTS (SELECT FROM pg_depend a JOIN pg_depend b USING (classid, objid)
                                         WHERE (a.refclassid, a.refobjid) = ('pg_publication'::regclass, p.oid)
                                           AND (b.refclassid, b.refobjid) = ('pg_namespace'::regclass, to_regnamespace('outbox_relay'))))
           AND (EXISTS (SELECT FROM pg_attribute WHERE attrelid = to_regclass('outbox_relay.slots') AND attname = 'name_stamp')
                OR EXISTS (SELECT FROM pg_replication_slots LEFT JOIN pg_stat_activity ON pid = active_pid
                            WHERE database = current_database() AND plugin = 'pgoutput' AND slot_name NOT IN ({}, {})
                              AND coalesce(application_name, '') !~* '^(debezium|outbox-relay)'))))",
                     quote_text(slot), quote_text(history_slot_name(slot)));
}

std::string subscriber_sql() {
  return fmt::format("CREATE SCHEMA IF NOT EXISTS outbox_relay;\n{}", trim(schemas::subscriber_sql));
}

std::string do_block(const std::string& body) {
  auto tag = std::string{"$init$"};
  while (body.find(tag) != std::string::npos) tag.insert(1, "_");  // a name may hold anything
  return fmt::format("DO {0} BEGIN\n{1}\nEND {0};\n", tag, body);
}

}  // namespace outbox
