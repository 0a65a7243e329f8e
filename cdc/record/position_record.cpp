#include "cdc/record/position_record.h"

#include "cdc/catalog/timelines.h"
#include "cdc/record/schema.h"

namespace outbox {
namespace {

/// Only a replication connection can read a history file, and one is only needed just after a failover.
std::optional<Lsn> find_fork(const PgConnection& sql, std::int64_t recorded, std::int64_t current) {
  if (recorded > current) return std::nullopt;
  PgConnection replication{sql.server(), PgConnection::Mode::replication};
  const auto ends = earlier_timelines(replication, current);
  return ends.contains(recorded) ? std::optional{ends.at(recorded)} : std::nullopt;
}

}  // namespace

std::optional<PositionRecord> find_position(PgConnection& sql, const std::string& slot) {
  if (!has_schema(sql)) return std::nullopt;
  const auto row = sql.query(R"(
    SELECT *, outbox_relay.timeline() AS current_timeline, origin = outbox_relay.origin() AND written_by = xmin::text
              AND greatest(settled_lsn::pg_lsn, commit_lsn::pg_lsn) <= pg_current_wal_lsn() AS is_ours
      FROM outbox_relay.positions WHERE slot = $1)",
                             {slot});
  if (row.empty()) return std::nullopt;

  PositionRecord record{
      .position = {row.lsn("settled_lsn"),
                   {row.lsn("commit_lsn"), parse_time(row.text("commit_time")).value_or(ParsedTime{}).time,
                    static_cast<std::uint64_t>(row.number("settled_events"))}},
      .counted_with = row.text("counted_with"),
      .needs_resend = row.flag("needs_resend")};
  if (!row.flag("is_ours")) {
    record.lineage = Lineage::foreign;
  } else if (row.number("timeline") != row.number("current_timeline")) {
    const auto fork = find_fork(sql, row.number("timeline"), row.number("current_timeline"));
    record.lineage = fork && record.position.lsn <= *fork ? Lineage::before_failover : Lineage::foreign;
    record.fork = fork.value_or(Lsn{});
  }
  if (record.lineage != Lineage::foreign) record.catalog_version = row.text("catalog_version");
  return record;
}

}  // namespace outbox
