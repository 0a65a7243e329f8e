#include "publisher/stream/sequencer.h"

#include <algorithm>
#include <ranges>
#include <span>

#include "telemetry/log.h"

namespace outbox::stream {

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

Era Sequencer::era_of(Lsn commit_lsn, std::uint64_t ordinal) const {
  return Era::of(origin_->timeline_of(commit_lsn), commit_lsn, ordinal);
}

Sequencer::Decision Sequencer::decide(const Stamp& stamp) {
  if (!survey_ || era_of(stamp.commit_lsn, stamp.ordinal) != era_ || writer_of(*origin_, stamp.commit_time) != writer_)
    return ask(stamp, 0);
  const auto id = id_of(stamp);
  invariant(id > last_id_);  // or the broker would drop it
  const bool is_stored = survey_->stored.contains(stamp);
  // A relay that has not noticed the restore may still raise the old name's sequence.
  if (reveals_restore(stamp, is_stored) && survey_->sequence > 0) return ask(stamp, survey_->generation + 1);
  if (!is_stored && id <= survey_->sequence) {
    log::warning(
        "the broker counts the event at LSN {} as stored, but the stream lacks it, as can happen when the "
        "broker crashes or a copy of the database has used the stream; storing it under a new publisher name",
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
  era_ = era_of(stamp.commit_lsn, stamp.ordinal);
  writer_ = writer_of(*origin_, stamp.commit_time);
  const auto writers = writers_of(*origin_);
  Question question{stamp, era_.name_prefix(writers[writer_]), least_generation};
  for (const auto& earlier : std::span{writers}.subspan(writer_ + 1))
    question.earlier_prefixes.push_back(era_.name_prefix(earlier));
  if (!origin_->server_starts.empty()) question.names_known_since = origin_->server_starts.back();
  if (era_of(reached_, 0) == era_) question.reached_id = id_of(reached_, kLastOrdinalOfAnEra);
  // A fork in an earlier era was looked at then.
  for (const auto& [timeline, end] : origin_->ancestors) {
    if (timeline >= era_.timeline || Era::of(era_.timeline, end, 0) != era_) continue;
    question.last_fork = end;
    for (const auto& writer : writers | std::views::reverse)
      question.forks.insert(question.forks.begin(), {Era::of(timeline, end, 0).name_prefix(writer), id_of(end, 0) - 1});
  }
  return question;
}

void Sequencer::surveyed(Survey survey) {
  if (!std::exchange(has_asked_, false)) return;
  if (survey.tail && (survey.tail->commit_lsn > reached_ || survey.goes_past_a_fork) && survey.tail != disowned_)
    awaited_ = survey.tail;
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
      fmt::format("the database was restored, or shares this stream with a copy: it lacks events up to LSN {} ({}), "
                  "which the new ones from LSN {} on follow; reconcile your consumers with it",
                  tail.commit_lsn.str(), format_time(tail.commit_time), stamp.commit_lsn.str()));
  return true;
}

std::vector<SinkCounter> Sequencer::counters() const {
  return {{"already_stored_total", "Events that were found in the stream, and so not sent again.", already_stored_},
          {"restores_total", "Times that the stream held events which the database no longer has.", restores_}};
}

}  // namespace outbox::stream
