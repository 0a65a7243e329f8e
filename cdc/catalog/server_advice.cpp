#include "cdc/catalog/server_advice.h"

#include <fmt/core.h>

namespace outbox {

std::string how_to_set(PgConnection& sql, const std::string& setting, std::string_view value) {
  // Each service has a role of its own; the last is CloudNativePG's. From 17 they can turn allow_alter_system off.
  const auto server = sql.query(R"(
    SELECT EXISTS (SELECT FROM pg_settings WHERE name = $1 AND context = 'postmaster') AS needs_restart,
           to_regrole('azure_pg_admin') IS NOT NULL AS is_azure,
           current_setting('allow_alter_system', true) = 'off'
             OR EXISTS (SELECT FROM pg_roles WHERE rolname IN ('rds_superuser', 'cloudsqlsuperuser', 'azure_pg_admin',
                                                               'neon_superuser', 'supabase_admin', 'streaming_replica')) AS is_managed)",
                                {setting});
  const bool restart = server.flag("needs_restart");
  if (!server.flag("is_managed")) {
    return fmt::format("ALTER SYSTEM SET {} = {}{}", setting, value,
                       restart ? ", and restart PostgreSQL" : "; SELECT pg_reload_conf()");
  }
  if (server.flag("is_azure") && setting == "max_slot_wal_keep_size")
    return "Azure does not let you change max_slot_wal_keep_size, so alert on retained WAL; see docs/availability.md";
  return fmt::format(
      "set {} = {} in the configuration of the service that manages this server{}; if the service does not offer that "
      "setting, you cannot mend this; see docs/availability.md",
      setting, value, restart ? ", which needs a restart" : "");
}

std::string how_to_allow_replication(PgConnection& sql) {
  const auto server = sql.query("SELECT current_user, to_regrole('rds_replication') IS NOT NULL AS is_rds");
  const auto role = show_name(server.text("current_user"));
  return server.flag("is_rds") ? "GRANT rds_replication TO " + role : "ALTER ROLE " + role + " REPLICATION";
}

}  // namespace outbox
