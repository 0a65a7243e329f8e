#include "relay/pipeline.h"

#include "base/text.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

/// Keeps a turn short, so that confirms, timers and signals are seen while a backlog drains.
constexpr int kMostStepsInATurn = 256;

constexpr Duration kLongestClose = 2s;

/// A column that defaults to the time of the insert must not make every event wait in the table.
constexpr Duration kShortestDelay = 5s;

}  // namespace

Pipeline::Pipeline(Source& source, Sink& sink, Store& store, Mapping& mapping, PipelineConfig config)
    : source_(source),
      sink_(sink),
      store_(store),
      mapping_(mapping),
      config_(std::move(config)),
      ledger_(config_.limits, !config_.strict_order && !sink.keeps_order(),
              [this](const Event& event) {
                last_progress_.reset();
                if (config_.on_retired) config_.on_retired(event);
              }),
      retries_(sink.keeps_order(), config_.retries || !config_.strict_order),
      aside_(config_.set_aside_limits, false, retries_),
      settler_({store, ledger_, mapping, aside_, flood_log_, counts_}, config_.window.jitter_seed),
      dispatcher_({config_, sink, mapping, ledger_, retries_, aside_, settler_, flood_log_, counts_}),
      hold_log_(config_.park_command),
      key_waits_(config_.strict_order) {}

// Outcomes come first, so that the position which the source reports is fresh and the ledger has room to read into.
Pipeline::Status Pipeline::turn(Instant now, Wait& wait) {
  outcomes_.clear();
  sink_.tend(now, outcomes_);
  sink_link_.observe(sink_.connected(), counts_.sink_reconnects);
  for (auto& outcome : outcomes_) dispatcher_.apply(std::move(outcome), now);
  const auto to_park = settler_.collect(now);

  follow_source(now);
  if (stop_deadline_ && source_.recording().is_on && !dispatcher_.is_splitting()) {
    dispatcher_.allow_split();
    sink_.take_back();
  }
  if (source_state_ == SourceState::streaming) {
    const auto reported = ledger_.position();
    if (to_park) dispatcher_.park_held(*to_park);
    advance(now, wait);
    settler_.submit(config_.park_command.empty() ? nullptr : dispatcher_.held(), now, wait);
    // The source hears of it on the next turn.
    if (ledger_.position() != reported) wait.not_at_all();
  }
  // All that this turn encoded leaves in one write.
  sink_.flush(now);
  tell_of_trouble(now, wait);

  if (is_complete(now, wait)) return Status::complete;
  if (has_stopped(now, wait)) return Status::stopped;
  check_patience(now, wait);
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
  retries_.restart();
  settler_.restart();
  dispatcher_.restart(source_.origin() != nullptr);
  aside_ = {config_.set_aside_limits, config_.retries && source_state_ == SourceState::streaming, retries_};
  if (stop_deadline_) aside_.retrier.wind_down();
  hold_log_ = HoldLog{config_.park_command};  // a held message is still undelivered, so no release is logged
  exhausted_ = false;
}

// Reading and publishing alternate, so the first event of a backlog does not wait for the ledger to fill.
void Pipeline::advance(Instant now, Wait& wait) {
  dispatcher_.begin_turn();
  for (int step = 0; step < kMostStepsInATurn; ++step) {
    const bool read = wants_more() && read_next(now);
    if (!dispatcher_.step(now, wait) && !read) return;
  }
  wait.not_at_all();
}

bool Pipeline::wants_more() {
  if (exhausted_ || !ledger_.has_room()) return false;
  // Only `parked retry` reads into the retry queue.
  const auto& limits = config_.limits;
  if (!config_.retries &&
      (retries_.size() + settler_.unwritten_removals() >= limits.events || retries_.bytes() >= limits.bytes))
    return false;
  // While stopping, read on only to finish the transaction that has begun.
  return !stop_deadline_ ||
         (!dispatcher_.is_splitting() && source_.mid_transaction() && ledger_.first_waiting() == nullptr);
}

bool Pipeline::read_next(Instant now) {
  auto item = source_.next();
  if (auto* event = std::get_if<Event>(&item)) {
    admit(std::move(*event), now);
  } else if (const auto* checkpoint = std::get_if<Checkpoint>(&item)) {
    ledger_.add(checkpoint->lsn);
  }
  exhausted_ = std::holds_alternative<Exhausted>(item);
  return !std::holds_alternative<NothingYet>(item);
}

void Pipeline::admit(Event event, Instant now) {
  if (mapping_.is_skipped(event)) {
    if (++counts_.skipped == 1) {
      log::warning("passed over message {}, whose row was inserted already marked; further such rows are only counted",
                   shell_word(mapping_.message_id(event)));
    }
    return;
  }
  const auto queues = mapping_.queues_for(event);
  // An event that cannot be mapped may be one that was asked for, so it goes on to be reported as invalid.
  if (!mapping_.matches(event).value_or(true) || (queues && queues->empty())) return void(++counts_.unmatched);
  const Ledger::Arrival arrival{mapping_.ordering_key(event), future_due_time(event), now};
  if (arrival.due_at && config_.not_yet_due == NotYetDue::leave_out) {
    ++counts_.scheduled;
    flood_log_.note("left out", mapping_.message_id(event), "it is due at " + format_time(*arrival.due_at), now);
    return;
  }
  if (!queues) return take_in(std::move(event), arrival);
  for (const auto queue : *queues) {
    event.queue = queue;
    take_in(event, arrival);
  }
}

std::optional<Timestamp> Pipeline::future_due_time(const Event& event) {
  const bool has_had_its_time = event.set_aside && event.set_aside->placement.kind == SetAsideKind::deferred;
  if (config_.not_yet_due == NotYetDue::send || has_had_its_time) return std::nullopt;
  const auto due = mapping_.due_time(event, kShortestDelay);
  if (!due) return std::nullopt;
  const auto now = config_.clock();
  const auto written = event.transaction ? event.transaction->commit_time : now;
  return *due > std::max(now, written + kShortestDelay) ? due : std::nullopt;
}

void Pipeline::take_in(Event event, const Ledger::Arrival& arrival) {
  if (!event.set_aside || arrival.due_at) return ledger_.add(std::move(event), arrival);
  if (!retries_.add({std::move(event)})) ++counts_.parked;
}

void Pipeline::tell_of_trouble(Instant now, Wait& wait) {
  const auto* held = dispatcher_.held();
  hold_log_.update(held, held != nullptr && held->lacks_room ? aside_.totals.limit_reached() : "", mapping_, now, wait);
  flood_log_.tend(now, wait);
  auto cause = stall_cause();
  const bool is_behind = !ledger_.empty() && (!ledger_.has_room() || now - ledger_.oldest()->read_at >= 1s);
  key_waits_.observe({cause.empty() && dispatcher_.waits_for_keys(), is_behind, counts_.confirmed}, now, wait);
  const bool flows = cause.empty();
  source_.hear_of({flows ? key_waits_.cause() : std::move(cause), hold_log_.message_id(), flows}, now);
}

// Even with nothing to send, a wrong destination should not pass for success. Deferred events are settled, so a drain
// delivers those that it can, and does not wait for the rest.
bool Pipeline::is_complete(Instant now, Wait& wait) const {
  if (!exhausted_ || !ledger_.empty() || !sink_link_.has_been_up || !settler_.idle()) return false;
  if (source_.recording().awaits_first) return false;
  const auto at_rest = aside_.comes_to_rest(now);
  wait.until(at_rest);
  return now >= at_rest;
}

void Pipeline::stop(Instant now) {
  if (stop_deadline_) return;
  sink_.take_back();
  aside_.retrier.wind_down();
  retries_.cancel_all();
  dispatcher_.stop(now + config_.grace_period / 2);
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
  const bool more_to_publish = streaming && (dispatcher_.next_in_turn() != nullptr || wants_more());
  // Waiting out the grace period for a held message or an absent destination would only delay the stop.
  const bool stuck = dispatcher_.is_holding() || !sink_.connected() || !aside_.keys.is_loaded();
  if (dispatcher_.in_flight() == 0 && (settler_.idle() || !streaming) && (!more_to_publish || stuck)) return true;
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
  if (std::exchange(retries_ended_, dispatcher_.retries_ended()) != dispatcher_.retries_ended()) last_progress_.reset();
  const bool has_work = !ledger_.empty() || retries_.size() > 0 || !settler_.idle();
  if (!has_work && !exhausted_ && source_.stall_cause().empty()) return last_progress_.reset();
  if (config_.waits_for_sink && dispatcher_.in_flight() > 0) return last_progress_.reset();
  const auto without_audits = now - source_.time_in_audits();
  if (!last_progress_) last_progress_ = without_audits;
  const auto* oldest = ledger_.oldest();
  // Waiting cannot mend an invalid event.
  if (oldest != nullptr && oldest->stage == Ledger::Stage::waiting && !oldest->lacks_room &&
      (oldest->refusal == Verdict::invalid || oldest->refusal == Verdict::harmful)) {
    throw Error{Fault::temporary,
                fmt::format("cannot deliver message {}", shell_word(mapping_.message_id(*oldest->event))),
                oldest->reason};
  }
  const auto left = *last_progress_ + *config_.patience - without_audits;
  if (left > 0s) return wait.until(now + left + 1ms);
  auto why = stall_cause();
  if (why.empty()) why = source_.recording().trouble;
  throw Error{Fault::temporary, fmt::format("gave up after {} without progress", describe(*config_.patience)),
              why.empty() ? "a server is not answering; try again, or allow longer with --timeout" : why};
}

// In the order of the path, so that the cause is named and not what follows from it.
std::string Pipeline::stall_cause() const {
  if (auto from_source = source_.stall_cause(); !from_source.empty()) return from_source;
  if (!hold_log_.description().empty()) return hold_log_.description();
  if (!dispatcher_.retry_trouble().empty()) return dispatcher_.retry_trouble();
  const auto from_sink = sink_.stall_cause();
  return from_sink.empty() ? settler_.stall_cause() : from_sink;
}

Progress Pipeline::progress() const {
  const auto* oldest = ledger_.oldest();
  const bool dated = oldest != nullptr && oldest->event->transaction;
  const bool knows_table = aside_.retries() && aside_.keys.is_loaded();
  return {.counts = counts_,
          .source = source_state_,
          .position = ledger_.position().lsn,
          .recording = source_.recording(),
          .in_flight = dispatcher_.in_flight(),
          .oldest_unsettled = dated ? std::optional{oldest->event->transaction->commit_time} : std::nullopt,
          .set_aside = knows_table ? std::optional{aside_.totals.census()} : std::nullopt,
          .waited_for_keys = key_waits_.total(),
          .is_limited_by_keys = !key_waits_.cause().empty(),
          .sink_counters = sink_.counters(),
          .holding = dispatcher_.is_holding(),
          .stopping = stop_deadline_.has_value(),
          // Standing by is no trouble, but a standby that cannot reach the destination could not take over.
          .stall_cause = source_state_ == SourceState::standby ? sink_.stall_cause() : stall_cause()};
}

}  // namespace outbox
