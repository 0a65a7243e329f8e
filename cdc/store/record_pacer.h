#pragma once

#include <cstdint>
#include <optional>

#include "base/backoff.h"
#include "base/error.h"
#include "base/position.h"
#include "base/wait.h"
#include "telemetry/log.h"

namespace outbox {

/// Decides when the settled position is recorded, and what the slot may then hear, for the life of one stream. It
/// touches no server and takes the time as an argument. Its owner does the writes, one at a time.
///
/// A record is itself new WAL, which the stream passes. If that were recorded promptly, an idle relay would write for
/// ever. So progress without events is recorded only when there is much of it, or once in a long while.
class RecordPacer {
 public:
  static constexpr Duration kShortestInterval = 200ms;
  static constexpr Bytes kMuchWal{64 << 10};

  struct Start {
    Position resume;  ///< Where the stream goes on.
    Lsn slot;         ///< Where the slot is. Nothing before it is recorded, since that would look like a gap.
    Duration after_much_wal = 1s;
    Duration after_little_wal = 1min;
    std::uint32_t jitter_seed = fresh_seed();
  };

  /// What a write achieved.
  struct Written {
    Lsn reportable;       ///< Lower than the position while a standby lacks the record.
    std::string laggard;  ///< That standby's slot.
  };

  explicit RecordPacer(const Start& start)
      : start_(start),
        backoff_(2 * kShortestInterval, 2s, start.jitter_seed),
        wanted_(start.resume),
        reportable_(start.slot) {}

  /// The position to write now, if a write is due. It counts as running from then on. It can be the same as the last,
  /// to ask after the standbys again.
  [[nodiscard]] std::optional<Position> next_write(const Position& settled, Instant now);
  void written(const Written& result, Instant now);
  /// Throws `error` if it is a gap. After any other the slot waits, and delivery goes on.
  void failed(const Error& error, Instant now);

  /// For a stop: what is unrecorded is written at once, and only tried once.
  void hurry();
  /// After hurry() and next_write(): whether reportable() is final.
  [[nodiscard]] bool has_finished() const {
    return state_ == State::given_up || (state_ == State::resting && due() == Instant::max());
  }

  void watch(Wait& wait) const { wait.until(due()); }

  /// The furthest position that the slot may hear.
  [[nodiscard]] Lsn reportable() const { return reportable_; }
  [[nodiscard]] std::optional<Instant> waiting_since() const { return waiting_since_; }
  [[nodiscard]] bool has_recorded() const { return recorded_.has_value(); }
  [[nodiscard]] const std::string& trouble() const { return trouble_.reason(); }

 private:
  enum class State { resting, writing, backing_off, given_up };

  [[nodiscard]] Instant due() const;

  Start start_;
  Backoff backoff_;
  State state_ = State::resting;
  bool hurried_ = false;
  Position wanted_;
  Position writing_;
  std::optional<Position> recorded_;  ///< By this stream.
  Lsn reportable_;
  Instant began_at_;  ///< Of the last write.
  Instant retry_at_;
  std::optional<Instant> waiting_since_;
  log::Trouble trouble_;
};

}  // namespace outbox
