#include "cdc/slot/attachments.h"

#include <algorithm>

#include "cdc/slot/position_record.h"

namespace outbox {

bool overlooks_attachments(const PgConnection& sql, const Capture& capture) {
  return sql.server_version() < 150000 && capture.plugin == Plugin::pgoutput &&
         std::ranges::any_of(
             capture.tables, [](const auto& one) { return one.table.partitioned || one.table.is_partition; });
}

// Nothing rewrites the catalog row of a system column, so it shows which transaction made its table.
std::string read_attachments(PgConnection& sql, const Capture& capture) {
  if (!overlooks_attachments(sql, capture)) return "";
  const auto row = sql.query(R"(
    SELECT md5(string_agg(inhrelid || '/' || i.xmin, ' ' ORDER BY inhrelid, inhseqno)) AS attachments
      FROM pg_inherits i JOIN pg_attribute a ON attrelid = inhrelid AND attname = 'ctid' WHERE a.xmin <> i.xmin)");
  return row.text("attachments");
}

// An audit reads only the WAL that is flushed, and has to reach this commit.
void announce_attachments(PgConnection& sql, const Capture& capture) {
  if (overlooks_attachments(sql, capture) && records_positions(sql))
    sql.query("SELECT set_config('synchronous_commit', 'local', true), outbox_relay.refresh_streams()");
}

}  // namespace outbox
