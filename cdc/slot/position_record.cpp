#include "cdc/slot/position_record.h"

#include <fmt/core.h>

#include "base/text.h"
#include "cdc/slot/bookkeeping.h"
#include "cdc/slot/timelines.h"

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

bool records_positions(PgConnection& sql) {
  return has_bookkeeping(sql, "positions") && !sql.holds("pg_is_in_recovery()");
}

std::optional<PositionRecord> find_position(PgConnection& sql, const std::string& slot) {
  if (!records_positions(sql)) return std::nullopt;
  const auto row = sql.query(fmt::format(R"(
    SELECT *, {} AND greatest(settled_lsn, commit_lsn, '0/0') <= pg_current_wal_lsn() AS is_ours,
           outbox_relay.timeline() AS current_timeline
      FROM outbox_relay.positions p WHERE slot = $1)",
                                         kWrittenHere),
                             {slot});
  if (row.empty()) return std::nullopt;

  PositionRecord record{
      .armed = row.flag("armed"), .counted_in = row.text("counted_in"), .needs_resend = row.flag("needs_resend")};
  if (!row.text("settled_lsn").empty()) {
    record.position = {row.lsn("settled_lsn"),
                       {row.lsn("commit_lsn"), parse_time(row.text("commit_time")).value_or(ParsedTime{}).time,
                        static_cast<std::uint64_t>(row.number("settled_events"))}};
  }
  if (!row.flag("is_ours")) {
    record.lineage = Lineage::foreign;
  } else if (record.position && row.number("timeline") != row.number("current_timeline")) {
    const auto fork = find_fork(sql, row.number("timeline"), row.number("current_timeline"));
    record.lineage = fork && record.position->lsn <= *fork ? Lineage::before_failover : Lineage::foreign;
    record.fork = fork.value_or(Lsn{});
  }
  if (auto stamp = row.text("capture_stamp"); record.lineage != Lineage::foreign && !stamp.empty())
    record.capture_stamp = std::move(stamp);
  return record;
}

// A new row filter gives the table a new membership.
std::string counting_of(const CaptureIdentity& capture) {
  return fmt::format("{} {} {}", capture.table_oid, capture.membership_oid, capture.message_prefix);
}

}  // namespace outbox
