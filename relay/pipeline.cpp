#include "relay/pipeline.h"

#include "base/text.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

/// Keeps a turn short, so that confirms, timers and signals are seen while a backlog drains.
constexpr int kMostStepsInATurn = 256;

constexpr Duration kLongestClose = 2s;

bool is_own_fault(Verdict verdict) {
  return verdict == Verdict::invalid || verdict == Verdict::rejected || verdict == Verdict::harmful;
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
      summary_(config_.deferred_limits, config_.window.strict_order, false),
      settler_({store, ledger_, mapping, summary_, retrier_, flood_log_, counts_}, config_.window.jitter_seed),
      hold_log_(config_.park_command) {}

// Outcomes come first, so that the position which the source reports is fresh and the ledger has room to read into.
Pipeline::Status Pipeline::turn(Instant now, Wait& wait) {
  outcomes_.clear();
  sink_.tend(now, outcomes_);
  sink_link_.observe(sink_.connected(), counts_.sink_reconnects);
  for (auto& outcome : outcomes_) apply(std::move(outcome), now);
  if (const auto parked = settler_.collect(now)) give_up_on(ledger_.find(*parked), now);

  follow_source(now);
  if (stop_deadline_ && source_.recording().is_on && !std::exchange(splitting_, true)) sink_.take_back();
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
  flood_log_.tend(now, wait);

  if (is_complete(now, wait)) return Status::complete;
  if (has_stopped(now, wait)) return Status::stopped;
  check_patience(now, wait);
  source_.hear_of(stall_cause(), hold_log_.message_id(), now);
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
  mapping_.accept(source_.tables());
  // A new stream starts again from the slot, and a standby's unsettled events are now another relay's.
  sink_.take_back();
  ledger_.restart();
  if (const auto* origin = source_.origin()) {
    ledger_.forget_settled();  // the sink knows better what is stored, and would take a missing event for a restore
    sink_.follow(*origin);
  }
  window_.restart();
  settler_.restart();
  const bool defers = source_state_ == SourceState::streaming && (config_.may_defer() || source_.has_deferred_events());
  summary_ = {config_.deferred_limits, config_.window.strict_order, defers};
  retrier_ = Retrier{++streams_};
  if (stop_deadline_) retrier_.wind_down();
  hold_log_ = HoldLog{config_.park_command};  // a held message is still undelivered, so no release is logged
  exhausted_ = false;
}

void Pipeline::apply(Outcome outcome, Instant now) {
  auto* entry = ledger_.find(outcome.ticket);
  if (entry == nullptr) {
    if (const auto* deferred = retrier_.find(outcome.ticket)) apply_to_retry(*deferred, outcome, now);
    return;  // otherwise it is from before a restart
  }
  if (entry->stage != Ledger::Stage::in_flight) return;  // parked meanwhile
  const auto verdict = outcome.verdict;
  window_.landed(*entry);
  count(verdict, entry->event);
  if (verdict == Verdict::confirmed) {
    window_.released(*entry);
    settler_.finished(*entry);
    return;
  }
  ledger_.move(*entry, Ledger::Stage::waiting);
  // Nobody refused it, so it goes again in its turn, without back-off.
  if (verdict == Verdict::unsent && stop_deadline_ && !entry->refusal) entry->attempted = false;  // so it may stay
  if (verdict == Verdict::unsent || verdict == Verdict::unknown) return;
  const bool closes_channels = is_own_fault(verdict) || verdict == Verdict::denied || verdict == Verdict::unroutable;
  if (entry->refusal == Verdict::suspect && closes_channels) window_.identified_culprit();
  entry->refusal = verdict;
  if (verdict != Verdict::suspect) entry->reason = std::move(outcome.reason);
  dispose(*entry, policy_for(verdict, entry->event), now);
}

// Whatever would be held or deferred stays where it is, and is tried again at its route's pace.
void Pipeline::apply_to_retry(const DeferredEvent& deferred, const Outcome& outcome, Instant now) {
  const auto& event = deferred.event;
  count(outcome.verdict, event);
  const bool confirmed = outcome.verdict == Verdict::confirmed;
  const auto policy = confirmed ? Policy::allow : policy_for(outcome.verdict, event);
  if (policy == Policy::allow) {
    counts_.allowed += confirmed ? 0 : 1;
    settler_.finished(deferred);
  } else if (policy == Policy::park) {
    settler_.park(deferred, outcome.reason);
  } else if (policy == Policy::drop) {
    note_drop(event, outcome.reason, now);
    settler_.drop(deferred);
  } else if (is_own_fault(outcome.verdict) || outcome.verdict == Verdict::denied) {
    flood_log_.note("could not deliver deferred", mapping_.message_id(event), outcome.reason, now);
  }
  const bool is_done = policy != Policy::hold && policy != Policy::defer;
  if (is_done) last_progress_.reset();
  retrier_.landed(outcome.ticket, outcome.verdict, is_done, now);
}

void Pipeline::count(Verdict verdict, const Event& event) {
  if (verdict == Verdict::route_refused) ++counts_.nacked;
  if (verdict == Verdict::unroutable) ++counts_.returned;
  if (verdict != Verdict::confirmed) return;
  ++counts_.confirmed;
  if (config_.on_confirmed) config_.on_confirmed(event);
}

// A missing permission or a silent destination would take every event alike, so those are always held.
Policy Pipeline::policy_for(Verdict verdict, const Event& event) {
  if (verdict == Verdict::route_refused) return config_.on_nack;
  if (verdict != Verdict::unroutable) return is_own_fault(verdict) ? config_.on_invalid : Policy::hold;
  const auto& allowed = config_.allowed_unroutable;
  return !allowed.empty() && mapping_.has_topic(event, allowed) == true ? Policy::allow : config_.on_unroutable;
}

// A retry may have got through while it was being parked. It is then both delivered and parked.
void Pipeline::give_up_on(Ledger::Entry* parked, Instant now) {
  if (parked == nullptr || (parked->stage != Ledger::Stage::waiting && parked->stage != Ledger::Stage::in_flight))
    return;
  if (parked->stage == Ledger::Stage::in_flight) window_.landed(*parked);
  window_.released(*parked);
  settler_.settle_as_parked(*parked, now);
}

void Pipeline::dispose(Ledger::Entry& entry, Policy policy, Instant now) {
  if (const auto refusal = policy == Policy::defer ? summary_.refusal_of(entry.event) : ""; !refusal.empty()) {
    entry.reason = fmt::format("{}, and {}", refusal, entry.reason);
    policy = Policy::hold;
  }
  if (policy == Policy::hold) return window_.refused(entry, now);
  window_.released(entry);
  if (policy == Policy::park && config_.window.strict_order) keys_left_behind_.insert(entry.ordering_key);
  if (policy == Policy::park) return settler_.park(entry, now);
  if (policy == Policy::defer) return settler_.defer(entry);
  if (policy == Policy::allow) {
    ++counts_.allowed;
    settler_.finished(entry);
    return;
  }
  note_drop(entry.event, entry.reason, now);
  ledger_.move(entry, Ledger::Stage::settled);
}

void Pipeline::note_drop(const Event& event, const std::string& reason, Instant now) {
  ++counts_.dropped;
  flood_log_.note("dropped", mapping_.message_id(event), reason, now);
}

// Reading and publishing alternate, so the first event of a backlog does not wait for the ledger to fill. New and
// deferred events alternate too, so neither kind starves the other.
void Pipeline::advance(Instant now, Wait& wait) {
  for (int step = 0; step < kMostStepsInATurn; ++step) {
    const bool read = wants_more() && read_next();
    // Both kinds share --max-in-flight. Where it has room for only one message, the kind with fewer in flight gets it.
    const bool retried_first = retrier_.in_flight() <= window_.in_flight() && retry_next(now);
    const bool published = publish_next(now, wait);
    if (!retried_first && !retry_next(now) && !published && !read) return;
  }
  wait.not_at_all();
}

bool Pipeline::read_next() {
  auto item = source_.next();
  if (auto* event = std::get_if<Event>(&item)) {
    admit(std::move(*event));
  } else if (const auto* checkpoint = std::get_if<Checkpoint>(&item)) {
    ledger_.add(checkpoint->lsn);
  }
  exhausted_ = std::holds_alternative<Exhausted>(item);
  return !std::holds_alternative<NothingYet>(item);
}

void Pipeline::admit(Event event) {
  if (mapping_.is_skipped(event)) {
    if (++counts_.skipped == 1) {
      log::warning("passed over message {}, whose row was inserted already marked; further such rows are only counted",
                   shell_word(mapping_.message_id(event)));
    }
    return;
  }
  const auto queues = mapping_.queues_for(event);
  // An event that cannot be mapped may be one that was asked for, so it goes on to be reported as invalid.
  if (!mapping_.matches(event).value_or(true) || (queues && queues->empty())) {
    ++counts_.unmatched;
    return;
  }
  const auto key = config_.window.strict_order ? mapping_.ordering_key(event) : 0;
  if (!queues) return ledger_.add(std::move(event), key);
  for (const auto queue : *queues) {
    event.queue = queue;
    ledger_.add(event, key);
  }
}

bool Pipeline::publish_next(Instant now, Wait& wait) {
  auto* entry = summary_.is_loaded() ? next_to_publish() : nullptr;
  const auto opens = entry == nullptr ? std::nullopt : window_.opens_for(*entry);
  if (!opens) return false;
  if (summary_.must_wait(entry->ordering_key) && mapping_.is_valid(entry->event))
    return defer_behind_its_key(*entry, now);
  if (keys_left_behind_.contains(entry->ordering_key)) {
    entry->reason = "an earlier event of its key has failed";
    dispose(*entry, Policy::park, now);
    return true;
  }
  // A gap in an unbroken run makes the destination drop that event if another relay sends it, so it must be safe first.
  if (ledger_.is_setting_aside() && source_.origin() != nullptr && mapping_.is_valid(entry->event)) return false;
  const bool must_go_alone = entry->refusal == Verdict::suspect;
  if (must_go_alone ? retrier_.in_flight() > 0 : retrier_.must_go_alone()) return false;
  if (!sink_takes_more(now)) return false;
  if (*opens > now) {
    wait.until(*opens);
    return false;
  }
  ledger_.move(*entry, Ledger::Stage::in_flight);
  const bool is_first_attempt = !std::exchange(entry->attempted, true);
  window_.sent(*entry, now);
  send(entry->ticket, entry->event, is_first_attempt, now);
  return true;
}

bool Pipeline::defer_behind_its_key(Ledger::Entry& entry, Instant now) {
  if (held() == &entry && !summary_.refusal_of(entry.event).empty()) return false;
  entry.reason = "an earlier event of its key is deferred";
  dispose(entry, Policy::defer, now);
  return entry.stage == Ledger::Stage::deferring;
}

// Only a message that goes alone can be blamed, so a suspect of either kind has to.
bool Pipeline::retry_next(Instant now) {
  if (!retrier_.has_next() || window_.is_retrying()) return false;
  if (const auto* entry = ledger_.first_waiting(); entry != nullptr && entry->refusal == Verdict::suspect) return false;
  if (retrier_.must_go_alone() && window_.in_flight() + retrier_.in_flight() > 0) return false;
  if (!sink_takes_more(now)) return false;
  const auto [ticket, event] = retrier_.take();
  send(ticket, event, false, now);
  return true;
}

bool Pipeline::sink_takes_more(Instant now) {
  if (window_.in_flight() + retrier_.in_flight() >= config_.limits.events) return false;
  if (!sink_.ready()) sink_.flush(now);  // its buffer may be full while the socket has room
  return sink_.ready();
}

void Pipeline::send(Ticket ticket, const Event& event, bool is_first_attempt, Instant now) {
  try {
    auto message = mapping_.message(event);
    if (sink_.needs_ordering_keys()) message.ordering_key = mapping_.ordering_key(event);
    sink_.publish(ticket, message);
    ++counts_.published;
    if (is_first_attempt) adjustment_log_.note(message, counts_);
  } catch (const InvalidEvent& invalid) {
    const auto* remedy =
        config_.on_invalid == Policy::hold ? "; change the settings, or park such events with --on-invalid park" : "";
    apply({ticket, Verdict::invalid, fmt::format("it is invalid: {}{}", invalid.what(), remedy)}, now);
  }
}

// Even with nothing to send, a wrong destination should not pass for success. Deferred events are settled, so a drain
// delivers those that it can, and does not wait for the rest.
bool Pipeline::is_complete(Instant now, Wait& wait) const {
  if (!exhausted_ || !ledger_.empty() || !sink_link_.has_been_up || !summary_.is_loaded() || !settler_.idle())
    return false;
  const auto at_rest = summary_.count() == 0 ? now : retrier_.comes_to_rest();
  wait.until(at_rest);
  return now >= at_rest;
}

// A stop begins no new transaction. It finishes the open one only for a source that could not resume inside that.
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
  sink_.take_back();
  retrier_.wind_down();
  const auto for_closing = std::min(config_.grace_period / 4, kLongestClose);
  stop_deadline_ = now + config_.grace_period - for_closing;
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
  // Waiting out the grace period for a held message or an absent destination would only delay the stop.
  const bool stuck = window_.held() || !sink_.connected() || !summary_.is_loaded();
  if (window_.in_flight() + retrier_.in_flight() == 0 && (settler_.idle() || !streaming) && (!more_to_publish || stuck))
    return true;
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
  if (ledger_.empty() && !exhausted_ && source_.stall_cause().empty()) return last_progress_.reset();
  if (config_.waits_for_sink && window_.in_flight() > 0) return last_progress_.reset();
  if (!last_progress_) last_progress_ = now;
  const auto* oldest = ledger_.oldest();
  // Waiting cannot mend an invalid event.
  if (oldest != nullptr && oldest->stage == Ledger::Stage::waiting &&
      (oldest->refusal == Verdict::invalid || oldest->refusal == Verdict::harmful)) {
    throw Error{Fault::temporary,
                fmt::format("cannot deliver message {}", shell_word(mapping_.message_id(oldest->event))),
                oldest->reason};
  }
  const auto deadline = *last_progress_ + *config_.patience;
  if (now < deadline) return wait.until(deadline);
  const auto why = stall_cause();
  throw Error{Fault::temporary, fmt::format("gave up after {} without progress", describe(*config_.patience)),
              why.empty() ? "a server is not answering; try again, or allow longer with --timeout" : why};
}

// In the order of the path, so that the cause is named and not what follows from it.
std::string Pipeline::stall_cause() const {
  if (auto from_source = source_.stall_cause(); !from_source.empty()) return from_source;
  if (!hold_log_.description().empty()) return hold_log_.description();
  const auto from_sink = sink_.stall_cause();
  return from_sink.empty() ? settler_.stall_cause() : from_sink;
}

Progress Pipeline::progress() const {
  const auto* oldest = ledger_.oldest();
  const bool dated = oldest != nullptr && oldest->event.transaction;
  return {.counts = counts_,
          .source = source_state_,
          .position = ledger_.position().lsn,
          .recording = source_.recording(),
          .in_flight = window_.in_flight() + retrier_.in_flight(),
          .oldest_unsettled = dated ? std::optional{oldest->event.transaction->commit_time} : std::nullopt,
          .deferred = source_state_ == SourceState::streaming && summary_.is_loaded() ? std::optional{summary_.count()}
                                                                                      : std::nullopt,
          .oldest_deferred = summary_.count() > 0 ? retrier_.oldest() : std::nullopt,
          .sink_counters = sink_.counters(),
          .holding = window_.held().has_value(),
          .stopping = stop_deadline_.has_value(),
          // Standing by is no trouble, but a standby that cannot reach the destination could not take over.
          .stall_cause = source_state_ == SourceState::standby ? sink_.stall_cause() : stall_cause()};
}

}  // namespace outbox
