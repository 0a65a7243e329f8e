#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/backoff.h"
#include "base/error.h"
#include "base/source.h"
#include "telemetry/log.h"

namespace outbox {

/// Every decision about a slot's stream: when to open it, stand by, check it, back off, and how to say goodbye.
/// It touches no server and takes the time as an argument. Its owner runs the tasks that it hands out, one at a time,
/// and says how each ended.
///
///     backing_off ─► opening ──────────────────────► streaming ◄─► checking
///                       └─► standing_by ◄─► looking ─┘   │             │  say_goodbye()
///                                                        ▼             ▼
///       closed ◄─ releasing ◄ confirmed ◄ confirming ◄─ reporting ◄─ last_check
///
/// A failure leads to backing_off, or during the goodbye to closed.
class SlotSupervisor {
 public:
  enum class State {
    backing_off,  ///< There is no connection. Also the first state, with no delay.
    opening,      ///< Task::open is running.
    standing_by,  ///< Another process holds the slot.
    looking,      ///< Task::open is running, for a standby.
    streaming,    ///< The stream is open, and no task is running.
    checking,     ///< The stream is open, and a check is running.
    last_check,   ///< The relay is stopping, but a check still has the SQL connection.
    reporting,    ///< Until the final position is recorded and sent. The server never acknowledges one.
    confirming,   ///< Task::confirm is running.
    confirmed,    ///< The slot has the final position.
    releasing,    ///< Task::release is running.
    closed,
  };

  enum class Task {
    open,            ///< Log in unless that is done, test the set-up, and start the stream.
    check,           ///< See that the slot is still ours and the capture unbroken, and do the chores.
    check_and_ping,  ///< The same, and ask whether the server is in a smart shutdown, which ends no session.
    confirm,         ///< Watch the catalog until it shows the final position.
    release,         ///< Check once more, close the stream, and do the last chores.
  };

  struct Rules {
    Duration check_interval = 5s;
    Phase after_loss = Phase::has_connected;  ///< Whether a new stream can go on where a lost one ended.
    std::uint32_t jitter_seed = fresh_seed();
  };

  explicit SlotSupervisor(Rules rules) : rules_(rules), backoff_(100ms, 4s, rules.jitter_seed) {}

  /// The task to start now, if one is due. It counts as running from then on.
  [[nodiscard]] std::optional<Task> next_task(Instant now);
  void task_succeeded(Instant now);

  /// The task failed or the stream broke, and the owner has dropped both. Throws `error` if the relay has to stop.
  void failed(const Error& error, Instant now);

  /// Whether the WAL sender has left our requests for a reply unanswered for too long.
  void observe_silence(bool silent);
  /// How far the stream has been read. One that ends twice at one place counts as stalled, also while it is open.
  void observe_position(Lsn received, Instant now);

  /// The next check starts as soon as no other is running.
  void hasten_check() { hastened_ = true; }

  /// At `deadline` the state is closed, whatever still runs.
  void say_goodbye(Instant deadline);
  [[nodiscard]] bool awaits_final_position() const {
    return !sent_ && (state_ == State::last_check || state_ == State::reporting);
  }
  void final_position_sent() { sent_ = true; }

  /// Adds the time at which next_task() has something to do.
  void watch(Wait& wait) const;

  [[nodiscard]] State state() const { return state_; }
  [[nodiscard]] bool is_leaving() const { return state_ >= State::last_check; }
  [[nodiscard]] SourceState source_state() const;
  /// Why events cannot come; empty if they can.
  [[nodiscard]] std::string stall_cause() const;
  [[nodiscard]] const std::string& trouble() const { return trouble_.reason(); }

 private:
  void back_off(const std::string& reason, Instant now, log::Level level);
  void abandon_goodbye(const Error& error);

  Rules rules_;
  Backoff backoff_;
  State state_ = State::backing_off;
  Phase phase_ = Phase::never_connected;
  Instant due_;  ///< Of the next task, or while leaving, of the end.
  Instant opened_at_;
  Lsn received_;
  std::pair<Lsn, std::string> last_loss_;  ///< Where the last stream failed, and why.
  bool is_stuck_ = false;
  std::uint64_t checks_ = 0;
  bool hastened_ = false;
  bool sent_ = false;
  log::Trouble trouble_;
};

}  // namespace outbox
