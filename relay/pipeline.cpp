#include "relay/pipeline.h"

#include "base/text.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

using Stage = Ledger::Stage;

/// Keeps a turn short, so that confirms, timers and signals are seen while a backlog drains.
constexpr int kMostStepsInATurn = 256;

constexpr Duration kLongestClose = 2s;

/// Parking or dropping is only for a fault of the message. A full queue or a missing permission would take every event.
Policy policy_for(Verdict verdict, const PipelineConfig& config) {
  if (verdict == Verdict::unroutable) return config.on_unroutable;
  const bool is_invalid = verdict == Verdict::invalid || verdict == Verdict::rejected || verdict == Verdict::harmful;
  return is_invalid ? config.on_invalid : Policy::hold;
}

}  // namespace

Pipeline::Pipeline(Source& source, Sink& sink, Store& store, Mapping& mapping, PipelineConfig config)
    : source_(source),
      sink_(sink),
      store_(store),
      mapping_(mapping),
      config_(std::move(config)),
      ledger_(config_.limits,
              [this](const Event& event) {
                last_progress_.reset();
                if (config_.on_retired) config_.on_retired(event);
              }),
      window_(config_.window),
      settler_(store, ledger_, mapping, counts_),
      hold_log_(config_.park_command) {}

// Outcomes come first, so that the position which the source reports is fresh and the ledger has room to read into.
Pipeline::Status Pipeline::turn(Instant now, Wait& wait) {
  outcomes_.clear();
  sink_.tend(now, outcomes_);
  sink_link_.observe(sink_.connected(), counts_.sink_reconnects);
  for (auto& outcome : outcomes_) apply(std::move(outcome), now);
  if (const auto parked = settler_.collect(now)) give_up_on(ledger_.find(*parked));

  follow_source(now);
  if (stop_deadline_ && !splitting_ && source_.recording().is_on) {
    splitting_ = now >= split_at_;
    if (!splitting_) wait.until(split_at_);
  }
  if (source_state_ == SourceState::streaming) {
    const auto reported = ledger_.position();
    advance(now, wait);
    settler_.submit(config_.park_command.empty() ? nullptr : held(), now, wait);
    // The source hears of it on the next turn.
    if (ledger_.position() != reported) wait.not_at_all();
  }
  // All that this turn encoded leaves in one write.
  sink_.flush(now);
  hold_log_.update(held(), mapping_, now, wait);

  // Even with nothing to send, wrong broker settings should not pass for success.
  if (exhausted_ && ledger_.empty() && sink_link_.has_been_up) return Status::complete;
  if (has_stopped(now, wait)) return Status::stopped;
  check_patience(now, wait);
  source_.hear_of(trouble(), now);
  sink_.watch(wait);
  source_.watch(wait, wants_more());
  return Status::running;
}

// Between connections nothing is published or written, but outcomes still settle what was in flight.
void Pipeline::follow_source(Instant now) {
  const auto previous = std::exchange(source_state_, source_.tend(now, ledger_.position()));
  if (previous == source_state_) return;
  source_link_.observe(source_state_ != SourceState::connecting, counts_.source_reconnects);
  if (previous == SourceState::streaming) store_.disconnect();
  if (source_state_ == SourceState::connecting) return;
  mapping_.accept(source_.accepted_table());
  // A new stream starts again from the slot, and a standby's unsettled events are now another relay's.
  ledger_.restart();
  window_.restart();
  hold_log_ = HoldLog{config_.park_command};  // a held message is still undelivered, so no release is logged
  exhausted_ = false;
}

void Pipeline::apply(Outcome outcome, Instant now) {
  auto* entry = ledger_.find(outcome.ticket);
  if (entry == nullptr || entry->stage != Stage::in_flight) return;  // from before a restart, or parked meanwhile
  window_.landed(*entry);
  if (outcome.verdict == Verdict::confirmed) {
    ++counts_.confirmed;
    if (config_.on_confirmed) config_.on_confirmed(entry->event);
    window_.released(*entry);
    settler_.confirmed(*entry);
    return;
  }
  ledger_.move(*entry, Stage::waiting);
  // Nobody refused it, so it goes again in its turn, without back-off.
  if (outcome.verdict == Verdict::lost) return;
  if (outcome.verdict == Verdict::nacked) ++counts_.nacked;
  if (outcome.verdict == Verdict::unroutable) ++counts_.returned;
  entry->refusal = outcome.verdict;
  if (outcome.verdict != Verdict::suspect) entry->reason = std::move(outcome.reason);
  const auto policy = policy_for(outcome.verdict, config_);
  policy == Policy::hold ? window_.refused(*entry, now) : dispose(*entry, policy);
}

// A retry may have got through while it was being parked. It is then both delivered and parked.
void Pipeline::give_up_on(Ledger::Entry* parked) {
  if (parked == nullptr || (parked->stage != Stage::waiting && parked->stage != Stage::in_flight)) return;
  if (parked->stage == Stage::in_flight) window_.landed(*parked);
  window_.released(*parked);
  settler_.settle_as_parked(*parked);
}

void Pipeline::dispose(Ledger::Entry& entry, Policy policy) {
  window_.released(entry);
  if (policy == Policy::park) return settler_.park(entry);
  ++counts_.dropped;
  const auto id = mapping_.message_id(entry.event);
  log::about(id, log::Level::warning, "dropped message {}: {}", shell_word(id), entry.reason);
  ledger_.move(entry, Stage::settled);
}

// Reading and publishing alternate, so the first event of a backlog does not wait for the ledger to fill.
void Pipeline::advance(Instant now, Wait& wait) {
  for (int step = 0; step < kMostStepsInATurn; ++step) {
    const bool read = wants_more() && read_next();
    if (!publish_next(now, wait) && !read) return;
  }
  wait.not_at_all();
}

bool Pipeline::read_next() {
  auto item = source_.next();
  if (auto* event = std::get_if<Event>(&item)) {
    if (mapping_.matches(*event)) {
      const auto key = config_.window.strict_order ? mapping_.ordering_key(*event) : 0;
      ledger_.add(std::move(*event), key);
    } else {
      ++counts_.unmatched;
    }
  } else if (const auto* checkpoint = std::get_if<Checkpoint>(&item)) {
    ledger_.add(checkpoint->lsn);
  }
  exhausted_ = std::holds_alternative<Exhausted>(item);
  return !std::holds_alternative<NothingYet>(item);
}

bool Pipeline::publish_next(Instant now, Wait& wait) {
  auto* entry = next_to_publish();
  const auto opens = entry == nullptr ? std::nullopt : window_.opens_for(*entry);
  if (!opens) return false;
  // Its buffer may be full while the socket has room.
  if (!sink_.ready()) sink_.flush(now);
  if (!sink_.ready()) return false;
  if (*opens > now) {
    wait.until(*opens);
    return false;
  }
  ledger_.move(*entry, Stage::in_flight);
  entry->attempted = true;
  window_.sent(*entry, now);
  try {
    sink_.publish(entry->ticket, mapping_.message(entry->event));
    ++counts_.published;
  } catch (const InvalidEvent& invalid) {
    apply({entry->ticket, Verdict::invalid,
           fmt::format("it is invalid: {}{}", invalid.what(),
                       config_.on_invalid == Policy::hold
                           ? "; change the settings, or park such events with --on-invalid park"
                           : "")},
          now);
  }
  return true;
}

// A stop begins no new transaction. It finishes the open one, because a slot cannot stand inside that and half of it
// would come twice. Where the position is recorded too, it tries that only briefly.
Ledger::Entry* Pipeline::next_to_publish() {
  auto* entry = ledger_.first_waiting();
  if (entry == nullptr || !stop_deadline_ || entry->attempted) return entry;
  return entry->opens_transaction || splitting_ ? nullptr : entry;
}

Ledger::Entry* Pipeline::held() { return window_.held() ? ledger_.find(*window_.held()) : nullptr; }

bool Pipeline::wants_more() {
  if (exhausted_ || !ledger_.has_room()) return false;
  // While stopping, read on only to finish the transaction that has begun.
  return !stop_deadline_ || (!splitting_ && source_.mid_transaction() && ledger_.first_waiting() == nullptr);
}

void Pipeline::stop(Instant now) {
  if (stop_deadline_) return;
  const auto for_closing = std::min(config_.grace_period / 4, kLongestClose);
  stop_deadline_ = now + config_.grace_period - for_closing;
  // A short transaction is still finished, for the sake of a successor that is too old to read the record.
  split_at_ = now + std::min<Duration>(config_.grace_period / 10, 1s);
  close_deadline_ = *stop_deadline_ + for_closing * 3 / 4;  // the rest is for the process to end
}

std::optional<Lsn> Pipeline::close(Instant now, Wait& wait) {
  close_deadline_ = std::min(close_deadline_, now + kLongestClose);
  return source_.close(now, ledger_.position(), close_deadline_, wait);
}

bool Pipeline::has_stopped(Instant now, Wait& wait) {
  if (!stop_deadline_) return false;
  const bool streaming = source_state_ == SourceState::streaming;
  const bool more_to_publish = streaming && (next_to_publish() != nullptr || wants_more());
  // Waiting out the grace period for a held message or an absent broker would only delay the stop.
  const bool stuck = window_.held() || !sink_.connected();
  if (window_.in_flight() == 0 && (settler_.idle() || !streaming) && (!more_to_publish || stuck)) return true;
  if (now < *stop_deadline_) {
    wait.until(*stop_deadline_);
    return false;
  }
  log::warning("the grace period of {} ended with events unsettled; they are not lost, but may be delivered twice",
               describe(config_.grace_period));
  return true;
}

// For verbs that end. `run` has no patience set, and waits for ever.
void Pipeline::check_patience(Instant now, Wait& wait) {
  if (!config_.patience || stop_deadline_) return;
  if (ledger_.empty() && !exhausted_ && source_.trouble().empty()) return last_progress_.reset();
  if (config_.waits_for_sink && window_.in_flight() > 0) return last_progress_.reset();
  if (!last_progress_) last_progress_ = now;
  const auto* oldest = ledger_.oldest();
  // Waiting cannot mend an invalid event.
  if (oldest != nullptr && oldest->stage == Stage::waiting &&
      (oldest->refusal == Verdict::invalid || oldest->refusal == Verdict::harmful)) {
    throw Error{Fault::temporary,
                fmt::format("cannot deliver message {}", shell_word(mapping_.message_id(oldest->event))),
                oldest->reason};
  }
  const auto deadline = *last_progress_ + *config_.patience;
  if (now < deadline) return wait.until(deadline);
  const auto why = trouble();
  throw Error{Fault::temporary, fmt::format("gave up after {} without progress", describe(*config_.patience)),
              why.empty() ? "a server is not answering; try again, or allow longer with --timeout" : why};
}

// In the order of the path, so that the cause is named and not what follows from it.
std::string Pipeline::trouble() const {
  if (auto from_source = source_.trouble(); !from_source.empty()) return from_source;
  if (!hold_log_.description().empty()) return hold_log_.description();
  const auto from_sink = sink_.trouble();
  return from_sink.empty() ? settler_.trouble() : from_sink;
}

Progress Pipeline::progress() const {
  const auto* oldest = ledger_.oldest();
  const bool dated = oldest != nullptr && oldest->event.transaction;
  return {.counts = counts_,
          .source = source_state_,
          .position = ledger_.position().lsn,
          .recording = source_.recording(),
          .in_flight = window_.in_flight(),
          .oldest_unsettled = dated ? std::optional{oldest->event.transaction->commit_time} : std::nullopt,
          .holding = window_.held().has_value(),
          .stopping = stop_deadline_.has_value(),
          // Standing by is no trouble, but a standby that cannot reach the broker could not take over.
          .trouble = source_state_ == SourceState::standby ? sink_.trouble() : trouble()};
}

}  // namespace outbox
