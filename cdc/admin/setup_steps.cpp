#include "cdc/admin/setup_steps.h"

#include <fmt/core.h>

#include "base/text.h"
#include "cdc/pg/address.h"
#include "cdc/slot/history.h"
#include "schemas.h"

namespace outbox {
namespace {

std::string do_block(const std::string& body) {
  auto tag = std::string{"$init$"};
  while (body.find(tag) != std::string::npos) tag.insert(1, "_");  // a name may hold anything
  return fmt::format("DO {0} BEGIN\n{1}\nEND {0};\n", tag, body);
}

std::string publication_script(const std::string& publication, const std::optional<TableName>& table) {
  return do_block(
      fmt::format("  IF NOT EXISTS (SELECT FROM pg_publication WHERE pubname = {}) THEN\n    {};\n  END IF;",
                  quote_text(publication), create_publication_sql(publication, table)));
}

std::string slot_script(const DatabaseConfig& config, const std::optional<TableName>& table, Plugin plugin,
                        bool failover) {
  const auto slot = quote_text(config.slot);
  const auto table_oid = table ? quote_text(table->sql()) + "::regclass" : "0";
  const auto publication = quote_text(plugin == Plugin::pgoutput ? config.publication : "");
  return fmt::format(R"(
-- A slot that has a record but is gone is not made again here: that would hide a loss.
SELECT pg_create_logical_replication_slot({0}, '{1}'{5})
 WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = {0})
   AND NOT EXISTS (SELECT FROM outbox_relay.slots WHERE slot = {0});

INSERT INTO outbox_relay.slots (slot, table_name, table_oid, publication, membership_oid, name_stamp, message_prefix)
SELECT slot_name, {2}, {3}, {4},
       coalesce((SELECT coalesce(r.oid, p.oid) FROM pg_publication p
                   LEFT JOIN pg_publication_rel r ON r.prpubid = p.oid AND r.prrelid = {3}
                  WHERE p.pubname = {4} AND plugin = 'pgoutput'), 0),
       coalesce((SELECT typowner || '/' || xmin FROM pg_type WHERE typrelid = nullif({3}, 0) AND plugin = 'wal2json'), ''), {6}
  FROM pg_replication_slots WHERE slot_name = {0}
    ON CONFLICT DO NOTHING;
)",
                     slot, name_of(plugin), quote_text(table ? table->str() : ""), table_oid, publication,
                     failover ? ", failover => true" : "", quote_text(config.message_prefix));
}

std::string history_script(const DatabaseConfig& config, Plugin plugin, bool failover) {
  const auto history = history_slot_name(config.slot);
  if (config.history == Bytes{} || history.empty()) return "";
  // A copy would lose the failover flag, which SQL cannot set afterwards.
  const auto make = failover ? fmt::format("pg_create_logical_replication_slot('{}', '{}', failover => true)", history,
                                           name_of(plugin))
                             : fmt::format("pg_copy_logical_replication_slot(slot_name, '{}', false)", history);
  return fmt::format(R"(
SELECT {2} FROM pg_replication_slots
 WHERE slot_name = {0} AND NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = {1});
)",
                     quote_text(config.slot), quote_text(history), make);
}

std::string table_grants(const DatabaseConfig& config, const TableName& table, const std::string& role) {
  std::string privileges = "SELECT";
  if (config.after_confirm == AfterConfirm::mark) privileges += ", UPDATE";
  if (config.after_confirm == AfterConfirm::remove || config.retain) privileges += ", DELETE";
  return fmt::format(
      "\n-- For backfill, and for --after-confirm as it is set now.\nGRANT USAGE ON SCHEMA {0} TO {1};\nGRANT {2} ON "
      "{3} TO {1};\n",
      quote_name(table.schema), quote_name(role), privileges, table.sql());
}

std::string grants_script(const DatabaseConfig& config, const std::optional<TableName>& table) {
  auto role = user_of(config.address.conninfo);
  if (role.empty()) role = "outbox_relay";
  return "\n-- All that `run` needs. A managed service may have a role to GRANT instead, such as rds_replication.\n" +
         do_block(fmt::format("  IF NOT EXISTS (SELECT FROM pg_roles WHERE rolname = {0}) THEN\n"
                              "    CREATE ROLE {1} LOGIN REPLICATION; -- and give it a password\n"
                              "  ELSIF NOT (SELECT rolreplication FROM pg_roles WHERE rolname = {0}) THEN\n"
                              "    ALTER ROLE {1} REPLICATION;\n  END IF;",
                              quote_text(role), quote_name(role))) +
         fmt::format(
             "\n-- To write down a gap that it finds.\nGRANT UPDATE (noticed_break) ON outbox_relay.slots TO {};\n",
             quote_name(role)) +
         "\n-- For parking.\nGRANT SELECT, INSERT, UPDATE, DELETE ON outbox_relay.parked, outbox_relay.park_requests "
         "TO " +
         quote_name(role) + ";\n" + (table ? table_grants(config, *table, role) : "");
}

}  // namespace

std::string create_bookkeeping_sql() { return fmt::format("{}\n{}", schemas::bookkeeping_sql, schemas::parked_sql); }

std::string create_table_sql(const TableName& table) {
  return replace_all(schemas::outbox_sql, "IF NOT EXISTS outbox (", "IF NOT EXISTS " + table.sql() + " (");
}

std::string create_publication_sql(const std::string& publication, const std::optional<TableName>& table) {
  // Publishing updates or deletes would make them fail on a table without a replica identity.
  return fmt::format(
      "CREATE PUBLICATION {0}{1} WITH (publish = 'insert', publish_via_partition_root = true);\n"
      "    COMMENT ON PUBLICATION {0} IS '{2}'",
      quote_name(publication), table ? " FOR TABLE " + table->sql() : "", kMadeByInit);
}

std::string setup_script(const DatabaseConfig& config, const SetupOptions& options) {
  const auto plugin = options.plugin.value_or(Plugin::pgoutput);
  auto table = config.table;
  if (table && table->schema.empty()) table->schema = "public";
  std::string script =
      "-- Run this with psql -v ON_ERROR_STOP=1, as a superuser, in the application's database, and not inside a\n"
      "-- transaction. It is safe to repeat. The server needs wal_level = logical.\n"
      "SET client_encoding = 'UTF8';\nSET standard_conforming_strings = on;\n\n";
  if (plugin == Plugin::wal2json)
    script += "-- Where the server has output_plugin_libraries, it must list wal2json.\n\n";
  if (table && options.create_table) {
    if (table->schema != "public")
      script += fmt::format("CREATE SCHEMA IF NOT EXISTS {};\n", quote_name(table->schema));
    script += create_table_sql(*table) + "\n";
  }
  script += create_bookkeeping_sql();
  if (plugin == Plugin::pgoutput) {
    script += "\n-- The publication must be committed before the slot is made.\n" +
              publication_script(config.publication, table);
  }
  return script + slot_script(config, table, plugin, options.failover) +
         history_script(config, plugin, options.failover) + grants_script(config, table);
}

}  // namespace outbox
