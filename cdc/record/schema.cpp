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

std::string own_tables_sql() {
  return fmt::format("FROM pg_tables WHERE schemaname = 'outbox_relay' AND tablename = ANY ({})", kOwnTables);
}

/// 0 if none is recorded.
std::int64_t read_version(PgConnection& sql) try {
  return sql.query("SELECT max(version) FROM outbox_relay.schema_version").number("max");
} catch (const Error& error) {
  if (error.sqlstate() == "42P01") return 0;  // undefined_table
  if (error.sqlstate() != "42501") throw;
  throw Error{Fault::config, "schema outbox_relay has lost its privileges, so this role may not use it", advise_init()};
}

}  // namespace

std::string schema_is_whole_sql() {
  return fmt::format("(SELECT count(*) = cardinality({}) {})", kOwnTables, own_tables_sql());
}

SchemaState find_schema(PgConnection& sql) {
  const auto tables =
      sql.query(fmt::format("SELECT count(*), cardinality({}) AS wanted {}", kOwnTables, own_tables_sql()));
  if (tables.number("count") == 0) return SchemaState::absent;
  const auto version = read_version(sql);
  if (version > kSchemaVersion) {
    throw Error{
        Fault::config,
        fmt::format("schema outbox_relay has version {}, and this relay knows only {}", version, kSchemaVersion),
        "upgrade outbox-relay"};
  }
  const bool is_whole = tables.number("count") == tables.number("wanted");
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
      DROP VIEW outbox_relay.parked, outbox_relay.deferred, outbox_relay.park_requests;
      DROP FUNCTION outbox_relay.local_roster;
      EXECUTE 'DROP TABLE ' || (SELECT string_agg('outbox_relay.' || name, ', ') FROM unnest({}) name);
      EXECUTE 'DROP FUNCTION IF EXISTS ' || functions;
      BEGIN DROP SCHEMA outbox_relay; EXCEPTION WHEN dependent_objects_still_exist OR insufficient_privilege THEN END;
    END $$)",
                        kOwnTables));
}

}  // namespace outbox
