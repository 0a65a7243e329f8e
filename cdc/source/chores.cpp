#include "cdc/source/chores.h"

#include <algorithm>

#include "cdc/record/time_marks.h"
#include "cdc/slot/gaps.h"
#include "cdc/slot/history.h"
#include "cdc/slot/requirements.h"

namespace outbox {

// With the default --check-interval, 6 rounds are half a minute.
Chores::Chores(const CaptureConfig& capture, std::shared_ptr<const Capture> streamed, CleanupConfig cleanup,
               Bytes history,
               std::function<void(const SlotFigures&)> observer)
    : capture_(capture.choosing(TableChoice::some)),  // a table that has just joined is for the next stream to judge
      streamed_(std::move(streamed)),
      cleanup_(cleanup),
      history_size_(history),
      observer_(std::move(observer)),
      chores_{{"tell status and check of a stall", &Chores::tell_of_stall},
              {"log the position", &Chores::log_position, true, 6, 6},
              {"look for new tables", &Chores::look_for_new_tables,
               capture.names_several() || streamed_->record.names_tables, 6},
              {"read the figures for /metrics", &Chores::read_figures, observer_ != nullptr},
              {"keep history", &Chores::move_history},
              {"mark the time in history", &Chores::mark_time, history != Bytes{}, 12},
              {"start on the table as it is now", &Chores::test_some_tables, true, 12, 12},
              {"delete old rows", &Chores::expire_rows, cleanup.retain.has_value()}} {}

// Delivery needs none of them, so their failure must not end the stream.
void Chores::perform(PgConnection& sql, const Slot& slot, const Stall& stall) {
  const int round = rounds_++;
  for (auto& chore : chores_) {
    if (!chore.is_wanted || round < chore.first_round || round % chore.period != 0) continue;
    try {
      (this->*chore.work)({sql, slot, stall});
      if (chore.trouble.clear()) log::info("can {} again", chore.task);
    } catch (const Error& error) {
      if (sql.broken()) throw;
      chore.trouble.report(fmt::format("cannot {}, though delivery goes on: {}", chore.task, error.what()));
    }
  }
}

// The last round comes after the slot is released, which voids the record.
void Chores::tell_of_stall(const Round& round) {
  if (recorded_stall_ == round.stall.cause || round.slot.holder_pid == 0) return;
  record_stall(round.sql, round.slot.name, round.slot.holder_pid, round.stall);
  recorded_stall_ = round.stall.cause;
}

// The log is where an operator finds an LSN to replay from.
void Chores::log_position(const Round& round) {
  if (std::exchange(logged_, round.slot.confirmed) != round.slot.confirmed)
    log::info("confirmed LSN {}", logged_.str());
}

void Chores::look_for_new_tables(const Round& round) {
  const auto [count, warning] =
      find_unrelayed(round.sql, {round.sql, capture_.tables}, round.slot.name, streamed_->tables);
  unrelayed_tables_ = count;
  if (warning) return unrelayed_.report(warning->what());
  unrelayed_.clear();
}

void Chores::read_figures(const Round& round) {
  const auto& slot = round.slot;
  const auto history = find_history(round.sql, slot.name);
  observer_({slot.lag(), slot.retained(), history ? history->retained() : Bytes{}, slot.safe_wal, unrelayed_tables_});
}

void Chores::move_history(const Round& round) { keep_history(round.sql, round.slot, history_size_); }

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): the table of chores takes members
void Chores::mark_time(const Round& round) { mark_time_unless_idle(round.sql, round.slot.name); }

// The stream does not show every change: pgoutput leaves out a new generated column, for example. The tables take
// turns, so that an idle relay costs no more with more of them. One that fails keeps its turn.
void Chores::test_some_tables(const Round& round) {
  constexpr std::size_t kMostAtOnce = 25;
  const auto rest = std::span{streamed_->tables}.subspan(next_to_test_);
  const auto some = rest.first(std::min(rest.size(), kMostAtOnce));
  Capture capture{{some.begin(), some.end()}, streamed_->plugin, streamed_->record};
  map_tables(round.sql, capture_, capture.tables);
  if (const auto objection = objection_to(capture.plugin, round.sql, capture.tables)) throw Error{*objection};
  if (const auto cause = lost_column(round.sql, capture)) throw Error{Fault::config, *cause};
  next_to_test_ = some.size() == rest.size() ? 0 : next_to_test_ + some.size();
}

void Chores::expire_rows(const Round& round) {
  constexpr Duration kLongestExpiry = 2s;  // the slot is not checked meanwhile, and a stop waits for it
  if (Clock::now() < expire_at_) return;
  // After an Error, the tables are looked at afresh.
  auto cleanup = std::exchange(expiring_, std::nullopt);
  if (!cleanup) cleanup.emplace(round.sql, capture_, cleanup_);
  const bool is_done = cleanup->expire(round.sql, Clock::now() + kLongestExpiry);
  expiring_ = std::move(cleanup);
  if (!is_done) return;                                                         // goes on in the next round
  expire_at_ = Clock::now() + std::min<Duration>(*cleanup_.retain / 10, 1min);  // without an index, each look is a scan
}

}  // namespace outbox
