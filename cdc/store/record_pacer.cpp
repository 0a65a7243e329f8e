#include "cdc/store/record_pacer.h"

#include <algorithm>
#include <utility>

namespace outbox {
namespace {

/// A standby is always a little behind, and that is worth no warning.
constexpr Duration kUsualStandbyLag = 10s;

}  // namespace

Instant RecordPacer::due() const {
  if (state_ == State::writing || state_ == State::given_up || wanted_.lsn < start_.slot) return Instant::max();
  if (state_ == State::backing_off) return retry_at_;
  // The first write replaces a record that is missing, foreign or behind, and shows at once if writing cannot work.
  if (!recorded_) return {};
  const bool awaits_standbys = reportable_ < recorded_->lsn;
  if (wanted_ == *recorded_ && !awaits_standbys) return Instant::max();
  if (hurried_) return {};

  // The end of a transaction can arrive after its last event was recorded, and still belongs to it.
  const bool has_events =
      wanted_.latest != recorded_->latest || wanted_.is_inside_transaction() != recorded_->is_inside_transaction();
  if (has_events || awaits_standbys) return began_at_ + kShortestInterval;
  const bool is_much = wanted_.lsn.since(recorded_->lsn) > kMuchWal;
  return began_at_ + std::max(kShortestInterval, is_much ? start_.after_much_wal : start_.after_little_wal);
}

std::optional<Position> RecordPacer::next_write(const Position& settled, Instant now) {
  // The ledger starts from nothing, and knows nothing of the events that the stream passed over on resuming.
  wanted_.lsn = std::max(wanted_.lsn, settled.lsn);
  const auto order = [](const Position::Events& latest) { return std::pair{latest.commit_lsn, latest.events}; };
  if (order(settled.latest) > order(wanted_.latest)) wanted_.latest = settled.latest;

  if (now < due()) return std::nullopt;
  state_ = State::writing;
  began_at_ = now;
  if (!waiting_since_) waiting_since_ = now;
  return writing_ = wanted_;
}

void RecordPacer::written(const Written& result, Instant now) {
  state_ = State::resting;
  recorded_ = writing_;
  backoff_.reset();
  if (result.reportable > reportable_) waiting_since_ = now;  // a standby that lags, but moves, holds nothing up
  reportable_ = std::max(reportable_, result.reportable);
  if (reportable_ >= writing_.lsn) waiting_since_.reset();

  if (waiting_since_ && now - *waiting_since_ > kUsualStandbyLag) {
    trouble_.report(
        fmt::format("the slot waits until the replica on slot {} has the recorded position; start that "
                    "replica, or take it out of synchronized_standby_slots",
                    result.laggard));
  } else if (trouble_.clear()) {
    log::info("the position is recorded again");
  }
}

void RecordPacer::failed(const Error& error, Instant now) {
  state_ = hurried_ ? State::given_up : State::backing_off;
  retry_at_ = now + backoff_.next();
  if (error.fault() == Fault::gap || error.fault() == Fault::outdated) throw Error{error};
  trouble_.report(
      fmt::format("cannot record the position, so the slot waits while delivery goes on: {}", error.what()));
}

void RecordPacer::hurry() {
  if (!std::exchange(hurried_, true)) retry_at_ = {};
}

}  // namespace outbox
