#include "cdc/slot/attachments.h"

#include <fmt/core.h>

#include <algorithm>

#include "cdc/slot/position_record.h"
#include "cdc/slot/roster.h"

namespace outbox {

bool overlooks_attachments(const PgConnection& sql, const Capture& capture) {
  return sql.server_version() < 150000 && capture.plugin == Plugin::pgoutput &&
         std::ranges::any_of(
             capture.tables, [](const auto& one) { return one.table.partitioned || one.table.is_partition; });
}

// ATTACH rewrites the catalog row of every column but the system's. So a table was never attached if one of those rows
// is still from the command that wrote the row of ctid. outbox_relay.table_stamps() has the same test.
std::string attachments_sql(std::string_view table_oids) {
  return fmt::format(R"(SELECT xmin, xmax FROM pg_inherits WHERE inhrelid IN ({})
       AND NOT EXISTS (SELECT FROM pg_attribute a JOIN pg_attribute ctid USING (attrelid) WHERE attrelid = inhrelid
                          AND a.attnum > 0 AND ctid.attname = 'ctid' AND a.xmin = ctid.xmin AND a.cmin = ctid.cmin))",
                     with_partitions_sql(table_oids));
}

bool has_attachments(PgConnection& sql, const Capture& capture) {
  return overlooks_attachments(sql, capture) && !sql.query(attachments_sql(table_oids_sql(capture.identity))).empty();
}

std::string read_partitions(PgConnection& sql, const CaptureIdentity& capture) {
  const auto row = sql.query(fmt::format(
      "SELECT md5(string_agg(inhrelid || '/' || xmin, ' ' ORDER BY inhrelid)) AS partitions FROM pg_inherits "
      "WHERE inhrelid IN ({})",
      with_partitions_sql(table_oids_sql(capture))));
  return row.text("partitions");
}

// An audit reads only the WAL that is flushed, and has to reach this commit.
void announce_attachments(PgConnection& sql, const Capture& capture) {
  if (!overlooks_attachments(sql, capture) || !records_positions(sql)) return;
  try {
    sql.query("SELECT set_config('synchronous_commit', 'local', true), outbox_relay.refresh_streams()");
  } catch (const Error& error) {
    if (error.sqlstate() != "42501") throw;
    throw Error{Fault::config,
                "outbox_relay.refresh_streams() cannot make PostgreSQL 14 notice a new partition: " + error.cause(),
                "grant CREATE on the database to that function's owner, the role that ran init"};
  }
}

}  // namespace outbox
