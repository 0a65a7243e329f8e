#include "cdc/record/schema.h"

#include <fmt/core.h>

#include "base/suggestion.h"
#include "cdc/catalog/selection.h"
#include "schemas.h"

namespace outbox {
namespace {

constexpr int kSchemaVersion = schemas::migrations.back().version;

std::string advise_init() {
  return fmt::format("run {} as the schema's owner or a superuser", suggest("init --only postgres"));
}

/// The query's one number, or 0 if it names a table that is missing.
std::int64_t ask_schema(PgConnection& sql, std::string_view query) try {
  return sql.query(fmt::format("SELECT ({})::integer AS answer", query)).number("answer");
} catch (const Error& error) {
  if (error.sqlstate() == "42P01") return 0;  // undefined_table
  if (error.sqlstate() != "42501") throw;
  throw Error{Fault::config, "schema outbox_relay has lost its privileges, so this role may not use it", advise_init()};
}

std::int64_t read_version(PgConnection& sql) {
  return ask_schema(sql, "SELECT max(version) FROM outbox_relay.schema_version");
}

/// By name alone, which needs no privilege.
std::string count_relations_sql(std::string_view names, char kind) {
  return fmt::format(
      "(SELECT count(*) FROM pg_class WHERE relnamespace = to_regnamespace('outbox_relay') AND relname = ANY ({}) AND "
      "relkind = '{}')",
      names, kind);
}

}  // namespace

std::string has_relations_sql() {
  return fmt::format(
      "{} = cardinality({}) AND {} = 6 AND EXISTS (SELECT FROM pg_proc WHERE proname = 'own_functions' "
      "AND pronamespace = to_regnamespace('outbox_relay'))",
      count_relations_sql(kOwnTables, 'r'), kOwnTables,
      count_relations_sql("'{set_aside, parked, deferred, scheduled, discarded, park_requests}'", 'v'));
}

SchemaState find_schema(PgConnection& sql) {
  const auto found = sql.query(
      fmt::format("SELECT {} AS tables, {} AS has_all", count_relations_sql(kOwnTables, 'r'), has_relations_sql()));
  if (found.number("tables") == 0) return SchemaState::absent;
  const auto version = read_version(sql);
  if (version > kSchemaVersion) {
    throw Error{
        Fault::config,
        fmt::format("schema outbox_relay has version {}, and this relay knows only {}", version, kSchemaVersion),
        "upgrade outbox-relay"};
  }
  const bool is_whole = found.flag("has_all") && ask_schema(sql, kHasFunctionsSql) == 1;
  return version == kSchemaVersion && is_whole ? SchemaState::current : SchemaState::outdated;
}

bool has_schema(PgConnection& sql) {
  if (const auto state = find_schema(sql); state != SchemaState::outdated) return state == SchemaState::current;
  const auto version = read_version(sql);
  throw Error{Fault::config,
              version == 0 || version == kSchemaVersion
                  ? "schema outbox_relay is incomplete"
                  : fmt::format("schema outbox_relay has version {}, and this relay needs {}", version, kSchemaVersion),
              advise_init()};
}

// Never CASCADE: with a role named outbox_relay, the application's own tables can end up in this schema.
void drop_schema(PgConnection& sql) {
  sql.query(fmt::format(R"(DO $$
    DECLARE
      functions CONSTANT text := (SELECT string_agg('outbox_relay.' || name, ', ') FROM unnest(outbox_relay.own_functions()) name);
    BEGIN
      DROP VIEW outbox_relay.set_aside, outbox_relay.parked, outbox_relay.deferred, outbox_relay.scheduled, outbox_relay.discarded,
        outbox_relay.park_requests;
      DROP FUNCTION outbox_relay.local_roster;
      EXECUTE 'DROP TABLE ' || (SELECT string_agg('outbox_relay.' || name, ', ') FROM unnest({}) name);
      EXECUTE 'DROP FUNCTION IF EXISTS ' || functions;
      BEGIN DROP SCHEMA outbox_relay; EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN END;
    END $$)",
                        kOwnTables));
}

}  // namespace outbox
