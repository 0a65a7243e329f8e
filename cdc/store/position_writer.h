#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cdc/slot/capture.h"
#include "cdc/store/record_pacer.h"

namespace outbox {

/// Writes one stream's positions to outbox_relay.positions. It has a connection of its own, because the record must not
/// wait behind upkeep or clean-up. For one thread at a time.
class PositionWriter {
 public:
  struct Config {
    PostgresAddress server;  ///< The very one that the stream comes from.
    std::string slot;
    int sender_pid = 0;  ///< Of the WAL sender that holds the slot for us.
    bool is_failover_slot = false;
    bool parks = false;
    CaptureIdentity capture;
    std::string good_stamp;  ///< See capture_stamp_sql(). Empty if there is none that is known to be good.
    /// Called before any position is written under another stamp. It throws a gap if rows were left out.
    std::function<void(PgConnection&)> examine;
    /// If set, the stream gives out only positions that it has seen to lie before any change of this stamp. So while it
    /// is the good one, they are recorded even if the catalog has changed since.
    std::optional<std::string> verified_stamp;
  };

  explicit PositionWriter(Config config) : config_(std::move(config)) {}

  /// Returns when the record is on disk, and has given the standbys a moment to get it. Blocks; throws Error.
  [[nodiscard]] RecordPacer::Written write(const Position& position);

 private:
  /// A position, and how far a standby's WAL has to reach to hold its record.
  struct Awaited {
    Lsn position;
    Lsn record_end;
  };

  [[nodiscard]] bool record_unless_stamp_changed(const Position& position);
  void adopt_new_stamp();
  [[nodiscard]] RecordPacer::Written await_standbys();

  Config config_;
  std::optional<PgConnection> sql_;
  std::optional<Position> recorded_;
  /// The oldest is kept until the standbys have it. With only the newest, one that always lags would never be waited
  /// out.
  std::optional<Awaited> oldest_;
  Awaited newest_;
};

}  // namespace outbox
