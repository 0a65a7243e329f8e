#include "cdc/source/upkeep.h"

#include <algorithm>

#include "cdc/slot/gaps.h"
#include "cdc/slot/history.h"
#include "cdc/slot/requirements.h"
#include "cdc/store/shelf.h"

namespace outbox {
namespace {

/// With the default --check-interval, half a minute and a minute.
constexpr int kRoundsBetweenSearches = 6;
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

SlotFigures read_figures(PgConnection& sql, const Slot& slot, std::size_t unrelayed_tables) {
  SlotFigures figures{
      .lag = slot.lag(), .retained = slot.retained(), .safe_wal = slot.safe_wal, .unrelayed_tables = unrelayed_tables};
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
  if (streamed_->identity.has_several_tables() && round % kRoundsBetweenSearches == 0)
    attempt("look for new tables", search_, sql, [&] { look_for_new_tables(sql); });
  if (observer_)
    attempt("read the figures for /metrics", figures_, sql,
            [&] { observer_(read_figures(sql, slot, unrelayed_tables_)); });
  attempt("keep history", history_, sql, [&] { keep_history(sql, slot, history_size_); });
  if (round % kRoundsBetweenMarkers == 0 && history_size_ != Bytes{}) {
    attempt("mark the time in history", markers_, sql, [&] { emit_marker(sql); });
  }
  // The stream does not show such a change: pgoutput leaves out a new generated column, for example.
  if (round % kRoundsBetweenMarkers == 0 && round > 0) {
    attempt("start on the table as it is now", table_, sql, [&] { test_some_tables(sql, plugin_of(slot)); });
  }
  if (cleanup_.retain && Clock::now() >= expire_at_)
    attempt("delete old rows", expiry_, sql, [&] { expire_rows(sql); });
}

void Upkeep::look_for_new_tables(PgConnection& sql) {
  if (!selection_) selection_.emplace(sql, capture_.tables);
  const auto [count, warning] = find_unrelayed(sql, *selection_, oids_of(streamed_->tables));
  unrelayed_tables_ = count;
  if (warning) return unrelayed_.report(warning->what());
  unrelayed_.clear();
}

// They take turns, so that an idle relay costs no more with more tables. One that fails keeps its turn.
void Upkeep::test_some_tables(PgConnection& sql, Plugin plugin) {
  constexpr std::size_t kMostAtOnce = 25;
  const auto rest = std::span{streamed_->tables}.subspan(next_to_test_);
  const auto some = rest.first(std::min(rest.size(), kMostAtOnce));
  CapturedTables tables{some.begin(), some.end()};
  map_tables(sql, capture_, tables);
  if (const auto objection = objection_to(plugin, sql, tables)) throw Error{*objection};
  if (const auto cause = lost_column(sql, {std::move(tables), plugin, streamed_->identity}))
    throw Error{Fault::config, *cause};
  next_to_test_ = some.size() == rest.size() ? 0 : next_to_test_ + some.size();
}

void Upkeep::expire_rows(PgConnection& sql) {
  // After an Error, the tables are looked at afresh.
  auto cleanup = std::exchange(expiring_, std::nullopt);
  if (!cleanup) cleanup.emplace(sql, capture_, cleanup_);
  const bool is_done = cleanup->expire(sql, Clock::now() + kLongestExpiry);
  expiring_ = std::move(cleanup);
  if (!is_done) return;                                                         // goes on in the next round
  expire_at_ = Clock::now() + std::min<Duration>(*cleanup_.retain / 10, 1min);  // without an index, each look is a scan
}

}  // namespace outbox
