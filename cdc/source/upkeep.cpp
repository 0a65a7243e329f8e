#include "cdc/source/upkeep.h"

#include <algorithm>

#include "cdc/slot/history.h"
#include "cdc/slot/requirements.h"
#include "cdc/store/shelf.h"

namespace outbox {
namespace {

/// With the default --check-interval, 30 s and a minute.
constexpr int kRoundsBetweenPositionLogs = 6;
constexpr int kRoundsBetweenMarkers = 12;
/// The slot is not checked meanwhile, and a stop waits for it.
constexpr Duration kLongestExpiry = 2s;

/// Delivery needs none of these tasks, so their failure must not end the stream.
void attempt(std::string_view task, log::Trouble& trouble, const PgConnection& sql, const std::function<void()>& work) {
  try {
    work();
    if (trouble.clear()) log::info("can {} again", task);
  } catch (const Error& error) {
    if (sql.broken()) throw;
    trouble.report(fmt::format("cannot {}, though delivery goes on: {}", task, error.what()));
  }
}

SlotFigures read_figures(PgConnection& sql, const Slot& slot) {
  SlotFigures figures{.lag = slot.lag(), .retained = slot.retained(), .safe_wal = slot.safe_wal};
  if (const auto history = find_history(sql, slot.name)) figures.history_retained = history->retained();
  if (has_bookkeeping(sql, "parked")) figures.parked = count_entries(sql, Shelf::parked, slot.name);
  return figures;
}

}  // namespace

void Upkeep::perform(PgConnection& sql, const Slot& slot, const Stall& stall) {
  // The last round comes after the slot is released, which voids the record.
  if (recorded_stall_ != stall.cause && slot.holder_pid != 0) {
    attempt("tell status and check of a stall", stalls_, sql, [&] {
      record_stall(sql, slot.name, slot.holder_pid, stall);
      recorded_stall_ = stall.cause;
    });
  }
  const int round = rounds_++;
  // The log is where an operator finds an LSN to replay from.
  if (round % kRoundsBetweenPositionLogs == 0 && std::exchange(logged_, slot.confirmed) != slot.confirmed &&
      round > 0) {
    log::info("confirmed LSN {}", slot.confirmed.str());
  }
  if (observer_) attempt("read the figures for /metrics", figures_, sql, [&] { observer_(read_figures(sql, slot)); });
  attempt("keep history", history_, sql, [&] { keep_history(sql, slot, history_size_); });
  if (round % kRoundsBetweenMarkers == 0 && history_size_ != Bytes{}) {
    attempt("mark the time in history", markers_, sql, [&] { emit_marker(sql); });
  }
  // The stream does not show such a change: pgoutput leaves out a new generated column, for example.
  if (round % kRoundsBetweenMarkers == 0 && round > 0) {
    attempt("start on the table as it is now", table_, sql, [&] {
      if (const auto objection = objection_to(plugin_of(slot), sql, require_table(sql, capture_)))
        throw Error{*objection};
    });
  }
  if (cleanup_.retain && Clock::now() >= expire_at_)
    attempt("delete old rows", expiry_, sql, [&] { expire_rows(sql); });
}

void Upkeep::expire_rows(PgConnection& sql) {
  const Cleanup cleanup{sql, cleanup_, require_table(sql, capture_)};
  const auto deadline = Clock::now() + kLongestExpiry;
  while (cleanup.expire(sql)) {
    if (Clock::now() > deadline) return;  // goes on in the next round
  }
  expire_at_ = Clock::now() + std::min<Duration>(*cleanup_.retain / 10, 1min);  // without an index, each look is a scan
}

}  // namespace outbox
