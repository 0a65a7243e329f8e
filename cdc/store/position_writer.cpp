#include "cdc/store/position_writer.h"

#include <fmt/core.h>

#include <thread>

#include "cdc/catalog/slots.h"
#include "cdc/catalog/transactions.h"
#include "cdc/catalog/wal_sender.h"
#include "cdc/record/catalog_version.h"
#include "cdc/record/roster.h"

namespace outbox {
namespace {

/// Well within the interval between two writes, so a slow standby does not delay the next.
constexpr Duration kLongestWaitForStandbys = 100ms;

}  // namespace

RecordPacer::Written PositionWriter::write(const Position& position) {
  try {
    if (!sql_) sql_.emplace(config_.server);
    if (recorded_ != position) {
      while (!record_unless_catalog_changed(position)) adopt_new_version();
      if (config_.is_failover_slot) newest_ = {position.lsn, flushed_lsn(*sql_)};
      recorded_ = position;
    }
    // The server holds only a failover slot back for the standbys, and only such a slot is copied to them.
    return config_.is_failover_slot ? await_standbys() : RecordPacer::Written{position.lsn};
  } catch (const Error&) {
    sql_.reset();
    throw;
  }
}

// The catalog version is read after the position was settled. If it is still the good one, and is not about to change,
// no row before that was left out.
bool PositionWriter::record_unless_catalog_changed(const Position& position) {
  const auto& latest = position.latest;
  return !sql_->query(
                  fmt::format(R"(
    SELECT outbox_relay.record_position($1, $2, $3, $4, $5, $6, $7, $8, $9 OR ($10 AND coalesce(cardinality({}), 0) > 0),
                                        pg_snapshot_xmin(pg_current_snapshot())::xid)
     WHERE {})",
                              kListedStandbys, catalog_has_version_sql(config_.record, "$8")),
                  {config_.record.slot, std::to_string(config_.sender_pid), position.lsn.str(), latest.commit_lsn.str(),
                   format_time(latest.commit_time), std::to_string(latest.events), config_.record.message_prefix,
                   config_.good_version, config_.parks ? "t" : "f", config_.is_failover_slot ? "t" : "f"})
              .empty();
}

void PositionWriter::adopt_new_version() {
  if (!sql_->comes_true("NOT " + catalog_is_changing_sql(config_.record), 1s)) {
    throw Error{Fault::temporary, "a transaction that alters the table, its schema or its publication has not ended",
                "let it finish; it may be waiting for a synchronous replica"};
  }
  auto version = read_catalog_version(*sql_, config_.record);
  if (version == config_.good_version) return;  // it was rolled back
  await_writers(*sql_, table_oids_sql(config_.record.slot));
  config_.examine(*sql_);
  config_.good_version = std::move(version);
}

// A promoted standby whose slot were ahead of its record could not tell that from a slot that someone has moved.
RecordPacer::Written PositionWriter::await_standbys() {
  if (!oldest_) oldest_ = newest_;
  const auto deadline = Clock::now() + kLongestWaitForStandbys;
  for (Duration pause = 1ms;; pause *= 2) {
    const auto slowest = sql_->query(fmt::format(R"(
      SELECT name, restart_lsn FROM unnest({}) name LEFT JOIN pg_replication_slots ON slot_name = name
       ORDER BY restart_lsn NULLS FIRST LIMIT 1)",
                                                 kListedStandbys));
    if (slowest.empty() || slowest.lsn("restart_lsn") >= newest_.record_end) {
      oldest_.reset();
      return {newest_.position};
    }
    if (Clock::now() + pause > deadline) {
      const bool has_oldest = slowest.lsn("restart_lsn") >= oldest_->record_end;
      return {has_oldest ? std::exchange(oldest_, newest_)->position : Lsn{}, slowest.text("name")};
    }
    std::this_thread::sleep_for(pause);
  }
}

}  // namespace outbox
