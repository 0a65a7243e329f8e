#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cdc/catalog/wal_sender.h"
#include "cdc/record/stall_record.h"
#include "telemetry/log.h"

// Both classes here last for one stream. They touch no server and take the time as an argument.
namespace outbox {

/// Notices a stream that stays behind the server's WAL without moving. It asks no more than that, so it needs no list
/// of causes. It only reports: a new connection would meet the same cause, and start a long decode again.
class StallWatch {
 public:
  /// A sender that works is decoding a large transaction. That is no fault, but events cannot wait unexplained for
  /// ever.
  static constexpr Duration kLongestDecode = 5min;

  /// `patience` is for a sender that waits.
  explicit StallWatch(Duration patience) : patience_(patience) {}

  /// For every turn. `advances` is any count that grows whenever the stream moves, or is not being read.
  void observe_stream(std::uint64_t advances, Lsn received);
  /// For every check.
  void observe_sender(const SenderState& sender, Instant now);

  [[nodiscard]] bool is_decoding() const { return behind_since_ && !waiting_since_; }
  /// Empty unless it has stalled.
  [[nodiscard]] const std::string& stall_cause() const { return trouble_.reason(); }

 private:
  void reset();

  Duration patience_;
  std::uint64_t advances_ = 0;
  Lsn received_;
  std::optional<Instant> behind_since_;
  std::optional<Instant> waiting_since_;
  log::Trouble trouble_;
};

/// Decides when the database is told why the relay cannot deliver, whichever part of it is to blame.
class StallNotice {
 public:
  /// A shorter trouble, such as the login to the broker, is not worth a write. Nor are writes closer than this.
  static constexpr Duration kShortestStall = 1s;

  /// For every turn.
  void hear(const Hindrance& hindrance, Instant now);

  /// When the database should hear something new.
  [[nodiscard]] Instant due() const;
  /// What it should hear now. That counts as told.
  [[nodiscard]] Stall tell(Instant now);

 private:
  Hindrance heard_;
  Instant since_;
  std::string told_;
  Instant told_at_;
};

}  // namespace outbox
