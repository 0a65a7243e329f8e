#include "cdc/slot/gaps.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggestion.h"
#include "base/text.h"
#include "cdc/slot/position_record.h"
#include "cdc/slot/roster.h"
#include "cdc/slot/tables.h"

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
  if (expected.has_several_tables()) return break_in_roster(sql, expected);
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

std::optional<LostColumn> find_lost_column(PgConnection& sql, const Capture& capture) {
  const auto withheld = withheld_columns(sql, capture.identity.publication, oids_of(capture.tables));
  if (withheld.empty()) return std::nullopt;
  std::map<Oid, const CapturedTable*> tables;
  for (const auto& table : capture.tables) {
    if (table.is_there) tables[table.table.oid] = &table;
  }
  for (const auto& column : withheld) {
    if (const auto* table = tables.at(column.table); std::ranges::count(table->mapped.used, column.name) > 0)
      return LostColumn{column, table};
  }
  return std::nullopt;
}

std::optional<std::string> lost_column(PgConnection& sql, const Capture& expected) {
  const auto lost = find_lost_column(sql, expected);
  if (!lost) return std::nullopt;
  const auto& label = lost->owner->outbox.label;
  const auto column = fmt::format("column {}{}", cite(lost->name), label.empty() ? "" : " of table " + label);
  const auto publication = cite(expected.identity.publication);
  if (lost->is_virtual) return column + " was replaced by a virtual one";
  if (lost->is_generated)
    return fmt::format("{} is generated, and publication {} does not send it", column, publication);
  return fmt::format("{} left publication {}", column, publication);
}

}  // namespace outbox
