#include "cdc/slot/gaps.h"

#include <fmt/core.h>

#include "base/suggestion.h"
#include "base/text.h"
#include "cdc/slot/position_record.h"

namespace outbox {

Error gap_error(const std::string& cause) {
  return {Fault::gap, cause + ", so events may have been missed",
          fmt::format("to recover: (1) mend the cause and run {}, (2) send what was missed with a replay, or with {}, "
                      "(3) start the relay; see docs/recovery.md",
                      suggest("init --accept-gap"), suggest_backfill())};
}

std::string suggest_backfill(const std::string& flags) {
  return suggest("backfill" + flags + " --all") + " (or --where in place of --all)";
}

std::optional<std::string> break_in(PgConnection& sql, const CaptureIdentity& expected) {
  Table table;
  if (expected.table_oid != 0) {
    const auto found = find_table(sql, TableName::parse(expected.table_name));
    if (!found) return fmt::format("table {} was dropped or renamed", expected.table_name);
    if (found->oid != expected.table_oid) return fmt::format("table {} was replaced by another", expected.table_name);
    if (!found->logged) return fmt::format("table {} or a partition of it was made unlogged", expected.table_name);
    if (!found->heir.empty()) return fmt::format("table {} came to inherit from {}", found->heir, expected.table_name);
    // A new owner also changes the stamp, so it shows a rename only while the owner is the same. This guess is for a
    // database without recorded positions, where the slot may have passed the rows. Otherwise an audit looks at them.
    const auto& stamp = expected.name_stamp;
    if (!stamp.empty() && stamp != found->name_stamp &&
        split(stamp, '/').front() == split(found->name_stamp, '/').front() && !records_positions(sql)) {
      return fmt::format("table {} had another name for a time", expected.table_name);
    }
    table = *found;
  }
  // wal2json has no publication.
  if (expected.publication.empty()) return std::nullopt;
  const auto publication = find_publication(sql, expected.publication, table);
  if (!publication) return fmt::format("publication {} was dropped", cite(expected.publication));
  // A table that left the publication and came back has a new membership. One that was published with its schema, and
  // is now listed by name as well, has lost nothing.
  const bool was_implied =
      publication->oid == expected.membership_oid && publication->row_filter.empty() && records_positions(sql);
  const bool sends_inserts = table.oid == 0 || (publication->has_table && publication->publishes_inserts);
  if (sends_inserts && (publication->membership == expected.membership_oid || was_implied)) return std::nullopt;
  return fmt::format("inserts into table {} left publication {}", expected.table_name, cite(expected.publication));
}

std::optional<std::string> break_in(PgConnection& sql, const SlotRecord& record) {
  return record.noticed_break.empty() ? break_in(sql, record.capture) : record.noticed_break;
}

std::optional<std::string> lost_column(PgConnection& sql, const Capture& expected) {
  const auto& publication = expected.identity.publication;
  if (expected.table.oid == 0) return std::nullopt;
  const auto unpublished =
      publication.empty() ? std::set<std::string>{} : unpublished_columns(sql, publication, expected.table);
  const auto computed =
      sql.server_version() < 180000 ? std::set<std::string>{} : read_columns(sql, expected.table).computed_on_read;
  for (const auto& column : expected.mapped.used) {
    if (computed.contains(column)) return fmt::format("column {} was replaced by a virtual one", cite(column));
    if (unpublished.contains(column) && read_columns(sql, expected.table).generated.contains(column))
      return fmt::format("column {} is generated, and publication {} does not send it", cite(column),
                         cite(publication));
    if (unpublished.contains(column))
      return fmt::format("column {} left publication {}", cite(column), cite(publication));
  }
  return std::nullopt;
}

}  // namespace outbox
