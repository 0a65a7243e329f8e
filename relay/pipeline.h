#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/sink.h"
#include "base/source.h"
#include "base/store.h"
#include "relay/hold_log.h"
#include "relay/ledger.h"
#include "relay/mapping/mapping.h"
#include "relay/settler.h"
#include "relay/window.h"
#include "telemetry/progress.h"

namespace outbox {

enum class Policy { hold, park, drop };

struct PipelineConfig {
  LedgerLimits limits;
  WindowRules window;
  Policy on_unroutable = Policy::hold;
  Policy on_invalid = Policy::hold;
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
  void give_up_on(Ledger::Entry* parked);
  void dispose(Ledger::Entry& entry, Policy policy);
  void advance(Instant now, Wait& wait);
  bool read_next();
  bool publish_next(Instant now, Wait& wait);
  [[nodiscard]] Ledger::Entry* next_to_publish();
  [[nodiscard]] Ledger::Entry* held();
  [[nodiscard]] bool wants_more();
  [[nodiscard]] bool has_stopped(Instant now, Wait& wait);
  void check_patience(Instant now, Wait& wait);
  [[nodiscard]] std::string trouble() const;

  Source& source_;
  Sink& sink_;
  Store& store_;
  Mapping& mapping_;
  PipelineConfig config_;

  Counts counts_;
  Ledger ledger_;
  Window window_;
  Settler settler_;
  HoldLog hold_log_;
  SourceState source_state_ = SourceState::connecting;
  Link source_link_;
  Link sink_link_;
  bool exhausted_ = false;
  std::optional<Instant> stop_deadline_;
  Instant split_at_;  ///< While stopping: when to leave the open transaction unfinished, if the source can resume it.
  bool splitting_ = false;
  Instant close_deadline_ = Instant::max();
  std::optional<Instant> last_progress_;
  std::vector<Outcome> outcomes_;
};

}  // namespace outbox
