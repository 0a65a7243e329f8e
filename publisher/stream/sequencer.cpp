#include "publisher/stream/sequencer.h"

#include <algorithm>

#include "telemetry/log.h"

// Relays of different releases have to give an event the same name and id, so none of these numbers can change.
namespace outbox::stream {
namespace {

/// A commit record is longer than 32 bytes, so the rest of its LSN still tells it from the next.
constexpr unsigned kUnusedLsnBits = 5;
/// Together they leave the sign bit free, since Java's client shows ids as signed.
constexpr unsigned kLsnBits = 32;
constexpr unsigned kOrdinalBits = 30;

std::uint64_t low_bits(std::uint64_t value, unsigned count) { return value & ((std::uint64_t{1} << count) - 1); }

/// Never 0, which the broker also gives for a name that it does not know.
PublishingId id_of(const Stamp& stamp) {
  return 1 + (low_bits(stamp.commit_lsn.offset() >> kUnusedLsnBits, kLsnBits) << kOrdinalBits |
              low_bits(stamp.ordinal, kOrdinalBits));
}

}  // namespace

void Sequencer::follow(const Origin& origin) {
  interrupt();
  origin_ = origin;
  slot_ = stable_hash(origin.slot);
  reached_ = std::max(origin.resume.lsn.before({1}), origin.resume.latest.commit_lsn);
  awaited_.reset();
}

void Sequencer::interrupt() {
  has_asked_ = false;
  survey_.reset();
}

std::optional<Stamp> Sequencer::stamp(const Message& message) const {
  if (!origin_ || message.is_second_hand) return std::nullopt;
  const auto& transaction = message.transaction.value();
  return Stamp{slot_, transaction.commit_lsn, message.ordinal, transaction.commit_time, stable_hash(message.id)};
}

Sequencer::Era Sequencer::era_of(const Stamp& stamp) const {
  return {origin_->timeline_of(stamp.commit_lsn), stamp.commit_lsn.offset() >> (kUnusedLsnBits + kLsnBits),
          stamp.ordinal >> kOrdinalBits};
}

Sequencer::Decision Sequencer::decide(const Stamp& stamp) {
  if (!survey_ || era_of(stamp) != era_) return ask(stamp, 0);
  const auto id = id_of(stamp);
  invariant(id > last_id_);  // or the broker would drop it
  const bool is_stored = survey_->stored.contains(stamp);
  // A relay that has not noticed the restore may still raise the old name's sequence.
  if (reveals_restore(stamp, is_stored) && survey_->sequence > 0) return ask(stamp, survey_->generation + 1);
  if (!is_stored && id <= survey_->sequence) {
    log::warning(
        "the broker counts the event at LSN {} as stored, but the stream lacks it, as can happen when the "
        "broker crashes; storing it under a new publisher name",
        stamp.commit_lsn.str());
    return ask(stamp, survey_->generation + 1);
  }
  last_id_ = id;
  reached_ = std::max(reached_, stamp.commit_lsn);
  if (is_stored) {
    ++already_stored_;
    return AlreadyStored{};
  }
  if (survey_->stored.ends_before(stamp)) survey_->stored = {};
  return id;
}

Question Sequencer::ask(const Stamp& stamp, unsigned least_generation) {
  survey_.reset();
  has_asked_ = true;
  era_ = era_of(stamp);
  return {stamp, id_of(stamp),
          fmt::format("outbox-relay/{}/{}/{}.{}/", origin_->slot, era_.timeline, era_.of_lsns, era_.of_ordinals),
          least_generation};
}

void Sequencer::surveyed(Survey survey) {
  if (!std::exchange(has_asked_, false)) return;
  if (survey.tail && survey.tail->commit_lsn > reached_ && survey.tail != disowned_) awaited_ = survey.tail;
  survey_ = std::move(survey);
  last_id_ = 0;
}

// The WAL lacks the stream's last event if it goes past that place, or has a newer commit before it.
bool Sequencer::reveals_restore(const Stamp& stamp, bool is_stored) {
  if (!awaited_) return false;
  const auto tail = *awaited_;
  if (stamp.commit_lsn < tail.commit_lsn && (is_stored || stamp.commit_time <= tail.commit_time)) return false;
  awaited_.reset();
  if (stamp.commit_lsn == tail.commit_lsn && stamp.commit_time == tail.commit_time) return false;
  disowned_ = tail;
  ++restores_;
  log::write(
      log::Level::error,
      fmt::format("the database was restored, or lost commits in a failover: the stream holds events up to LSN {}, "
                  "committed at {}, that the database no longer has; they stay in the stream, and the new events "
                  "from LSN {} on follow them; reconcile your consumers with the database",
                  tail.commit_lsn.str(), format_time(tail.commit_time), stamp.commit_lsn.str()));
  return true;
}

std::vector<SinkCounter> Sequencer::counters() const {
  return {{"already_stored_total", "Events that were found in the stream, and so not sent again.", already_stored_},
          {"restores_total", "Times that the stream held events which the database no longer has.", restores_}};
}

}  // namespace outbox::stream
