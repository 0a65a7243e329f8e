#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/sink.h"
#include "base/source.h"
#include "base/store.h"
#include "relay/adjustment_log.h"
#include "relay/hold_log.h"
#include "relay/ledger.h"
#include "relay/mapping/mapping.h"
#include "relay/settler.h"
#include "relay/window.h"
#include "telemetry/progress.h"

namespace outbox {

enum class Policy {
  hold,
  park,
  drop,
  defer,
  allow,  ///< For an unroutable event that needs no subscriber.
};

struct PipelineConfig {
  LedgerLimits limits;
  WindowRules window;
  Policy on_unroutable = Policy::hold;
  Policy on_invalid = Policy::hold;
  Policy on_nack = Policy::hold;
  std::vector<std::string> allowed_unroutable;  ///< Topic patterns.
  DeferredLimits deferred_limits;
  Duration grace_period = 10s;
  /// How long to bear trouble without progress before giving up. Without it, for ever.
  std::optional<Duration> patience;
  /// The sink may take as long as it likes over a message, as a pager does whose user is reading.
  bool waits_for_sink = false;
  /// See HoldLog. If it is set, the store is asked whether an operator has run it.
  std::string park_command;

  std::function<void(const Event&)> on_confirmed;
  std::function<void(const Event&)> on_retired;  ///< See Ledger.

  [[nodiscard]] bool may_park() const { return on_invalid == Policy::park || on_unroutable == Policy::park; }
  [[nodiscard]] bool may_defer() const { return on_nack == Policy::defer || on_unroutable == Policy::defer; }
};

/// Moves events from a source to a sink. It does no I/O of its own and takes the time as an argument.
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
  void apply(Outcome outcome, Instant now);
  void apply_to_retry(const DeferredEvent& deferred, const Outcome& outcome, Instant now);
  void count(Verdict verdict, const Event& event);
  [[nodiscard]] Policy policy_for(Verdict verdict, const Event& event);
  void give_up_on(Ledger::Entry* parked, Instant now);
  void dispose(Ledger::Entry& entry, Policy policy, Instant now);
  void note_drop(const Event& event, const std::string& reason, Instant now);
  void advance(Instant now, Wait& wait);
  bool read_next();
  void admit(Event event);
  bool publish_next(Instant now, Wait& wait);
  bool defer_behind_its_key(Ledger::Entry& entry, Instant now);
  bool retry_next(Instant now);
  bool sink_takes_more(Instant now);
  void send(Ticket ticket, const Event& event, bool is_first_attempt, Instant now);
  [[nodiscard]] bool is_complete(Instant now, Wait& wait) const;
  [[nodiscard]] Ledger::Entry* next_to_publish();
  [[nodiscard]] Ledger::Entry* held();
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
  Window window_;
  DeferredSummary summary_;
  Retrier retrier_{0};
  std::uint16_t streams_ = 0;
  FloodLog flood_log_;
  AdjustmentLog adjustment_log_;
  Settler settler_;
  KeySet keys_left_behind_;  ///< By a `parked retry` under strict order, the only verb that combines it with parking.
  HoldLog hold_log_;
  SourceState source_state_ = SourceState::connecting;
  Link source_link_;
  Link sink_link_;
  bool exhausted_ = false;
  std::optional<Instant> stop_deadline_;
  bool splitting_ = false;  ///< This stop leaves the open transaction unfinished.
  Instant close_deadline_ = Instant::max();
  std::optional<Instant> last_progress_;
  std::vector<Outcome> outcomes_;
};

}  // namespace outbox
