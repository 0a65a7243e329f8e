#pragma once

#include <optional>
#include <string>

#include "base/sink.h"
#include "base/source.h"
#include "base/store.h"
#include "relay/dispatcher.h"
#include "relay/hold_log.h"
#include "relay/key_wait_watch.h"
#include "relay/pipeline_config.h"
#include "telemetry/progress.h"

namespace outbox {

/// Moves events from a source to a sink. It does no I/O of its own and takes the time as an argument.
///
///     Source ─► Ledger ─────┬─► Dispatcher ─► Sink
///        └────► RetryQueue ─┘       │ outcomes
///                   ▲               ▼
///                Retrier ◄─ Store ◄─ Settler
class Pipeline {
 public:
  enum class Status {
    running,
    complete,  ///< The source is exhausted and everything is settled.
    stopped,
  };

  Pipeline(Source& source, Sink& sink, Store& store, Mapping& mapping, PipelineConfig config);

  /// Does what can be done without blocking, and adds to `wait` what the next turn depends on. Throws Error.
  [[nodiscard]] Status turn(Instant now, Wait& wait);

  /// Begins no further transaction, and gives what was published most of the grace period to settle.
  void stop(Instant now);

  /// Reports the final position, in what is left of the grace period. It takes the place of turn() until it gives
  /// a position; see Source::close().
  [[nodiscard]] std::optional<Lsn> close(Instant now, Wait& wait);

  [[nodiscard]] Progress progress() const;

 private:
  /// Counts how often a connection came back.
  struct Link {
    bool up = false;
    bool has_been_up = false;

    void observe(bool now_up, std::uint64_t& reconnects) {
      if (now_up && !up && has_been_up) ++reconnects;
      up = now_up;
      has_been_up = has_been_up || up;
    }
  };

  void follow_source(Instant now);
  void advance(Instant now, Wait& wait);
  bool read_next(Instant now);
  void admit(Event event, Instant now);
  [[nodiscard]] std::optional<Timestamp> future_due_time(const Event& event);
  void take_in(Event event, const Ledger::Arrival& arrival);
  void tell_of_trouble(Instant now, Wait& wait);
  [[nodiscard]] bool is_complete(Instant now, Wait& wait) const;
  [[nodiscard]] bool wants_more();
  [[nodiscard]] bool has_stopped(Instant now, Wait& wait);
  void check_patience(Instant now, Wait& wait);
  [[nodiscard]] std::string stall_cause() const;

  Source& source_;
  Sink& sink_;
  Store& store_;
  Mapping& mapping_;
  PipelineConfig config_;

  Counts counts_;
  Ledger ledger_;
  RetryQueue retries_;
  SetAsideState aside_;
  FloodLog flood_log_;
  Settler settler_;
  Dispatcher dispatcher_;
  HoldLog hold_log_;
  KeyWaitWatch key_waits_;
  SourceState source_state_ = SourceState::connecting;
  Link source_link_;
  Link sink_link_;
  bool exhausted_ = false;
  std::optional<Instant> stop_deadline_;
  Instant close_deadline_ = Instant::max();
  std::optional<Instant> last_progress_;
  std::uint64_t retries_ended_ = 0;
  std::vector<Outcome> outcomes_;
};

}  // namespace outbox
