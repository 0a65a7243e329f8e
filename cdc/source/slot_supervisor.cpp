#include "cdc/source/slot_supervisor.h"

namespace outbox {
namespace {

/// A standby takes over within this time of the slot's release.
constexpr Duration kStandbyInterval = 1s;
/// A stream that fails sooner than this, again and again, must not be reopened ever faster.
constexpr Duration kHealthySession = 10s;
/// A ping is a whole new connection, which the server may log, so it is rarer than a check.
constexpr std::uint64_t kChecksBetweenPings = 6;

}  // namespace

std::optional<SlotSupervisor::Task> SlotSupervisor::next_task(Instant now) {
  const auto start = [&](Task task, State running) {
    state_ = running;
    hastened_ = false;
    return task;
  };
  if (is_leaving()) {
    if (now >= due_) abandon_goodbye({Fault::temporary, "it did not answer in time"});
    if (state_ == State::reporting && sent_) return start(Task::confirm, State::confirming);
    if (state_ == State::confirmed) return start(Task::release, State::releasing);
  } else if (now >= due_ || (hastened_ && state_ == State::streaming)) {
    if (state_ == State::backing_off) return start(Task::open, State::opening);
    if (state_ == State::standing_by) return start(Task::open, State::looking);
    if (state_ == State::streaming)
      return start(++checks_ % kChecksBetweenPings == 0 ? Task::check_and_ping : Task::check, State::checking);
  }
  return std::nullopt;
}

void SlotSupervisor::task_succeeded(Instant now) {
  switch (state_) {
    case State::opening:
    case State::looking:
      state_ = State::streaming;
      phase_ = Phase::has_connected;
      opened_at_ = due_ = now;  // the first check is at once, so that metrics and history do not wait for an interval
      trouble_.clear();
      break;
    case State::checking:
      state_ = State::streaming;
      due_ = now + rules_.check_interval;
      break;
    case State::last_check: state_ = State::reporting; break;
    case State::confirming: state_ = State::confirmed; break;
    case State::releasing: state_ = State::closed; break;
    default: invariant(false);  // no task was running
  }
}

void SlotSupervisor::failed(const Error& error, Instant now) {
  if (is_leaving()) return abandon_goodbye(error);
  const bool had_stream = source_state() == SourceState::streaming;
  const auto reaction = reaction_to(error.fault(), had_stream ? rules_.after_loss : phase_);
  if (reaction == Reaction::stop) {
    state_ = State::closed;
    throw Error{error};
  }
  if (had_stream) {
    // Tenants may join one after another, and that is no failure of the server.
    const bool is_routine = error.fault() == Fault::outdated;
    if (now - opened_at_ > kHealthySession || is_routine) backoff_.reset();
    const auto before = std::exchange(last_loss_, {received_, error.cause()});
    is_stuck_ = !is_routine && before == last_loss_;
    back_off(error.cause() + "; reconnecting", now, is_routine ? log::Level::info : log::Level::warning);
  } else if (reaction == Reaction::stand_by) {
    state_ = State::standing_by;
    phase_ = Phase::has_connected;  // only a login that worked can see who holds the slot
    due_ = now + kStandbyInterval;
    trouble_.report("waiting as a standby: " + error.cause(), log::Level::info);
  } else {
    back_off(error.what(), now, log::Level::warning);
  }
}

void SlotSupervisor::back_off(const std::string& reason, Instant now, log::Level level) {
  state_ = State::backing_off;
  due_ = now + backoff_.next();
  trouble_.report(reason, level);
}

// Reconnecting would not help: a stalled sender keeps the slot, and a long decode would have to start again.
void SlotSupervisor::observe_silence(bool silent) {
  if (silent) {
    trouble_.report("PostgreSQL's WAL sender has gone silent; see whether that process and the network are well");
  } else if (trouble_.clear()) {
    log::info("PostgreSQL's WAL sender answers again");
  }
}

void SlotSupervisor::observe_position(Lsn received, Instant now) {
  received_ = received;
  if (received > last_loss_.first || now - opened_at_ > kHealthySession) is_stuck_ = false;
}

void SlotSupervisor::say_goodbye(Instant deadline) {
  if (is_leaving()) return;
  due_ = deadline;
  switch (state_) {
    case State::streaming: state_ = State::reporting; break;
    case State::checking: state_ = State::last_check; break;
    default: state_ = State::closed;  // without a stream there is nobody to tell
  }
}

// A position that was not recorded only causes duplicates, so the stop still counts as clean. A gap never does.
void SlotSupervisor::abandon_goodbye(const Error& error) {
  const auto reached = std::exchange(state_, State::closed);
  if (error.fault() == Fault::gap) throw Error{error};
  if (reached < State::confirmed) log::warning("PostgreSQL may not have recorded the final position: {}", error.what());
}

void SlotSupervisor::watch(Wait& wait) const {
  // The end of a task wakes the loop by itself.
  const bool awaits_task = state_ == State::opening || state_ == State::looking || state_ == State::checking;
  if (hastened_ && state_ == State::streaming) wait.not_at_all();
  if (!awaits_task && state_ != State::closed) wait.until(due_);
}

SourceState SlotSupervisor::source_state() const {
  if (state_ == State::streaming || state_ == State::checking) return SourceState::streaming;
  return state_ == State::standing_by || state_ == State::looking ? SourceState::standby : SourceState::connecting;
}

std::string SlotSupervisor::stall_cause() const {
  if (is_stuck_ && trouble_.reason().empty())
    return "the slot's last two connections ended at one place: " + last_loss_.second;
  const bool first_attempt = trouble_.reason().empty() && source_state() == SourceState::connecting;
  return first_attempt ? "connecting to PostgreSQL" : trouble_.reason();
}

}  // namespace outbox
