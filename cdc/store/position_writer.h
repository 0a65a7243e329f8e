#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cdc/record/slot_record.h"
#include "cdc/store/record_pacer.h"

namespace outbox {

/// Writes one stream's positions to outbox_relay.positions. It has a connection of its own, because the record must not
/// wait behind chores or clean-up. For one thread at a time.
class PositionWriter {
 public:
  struct Config {
    PostgresAddress server;  ///< The very one that the stream comes from.
    SlotRecord record;
    int sender_pid = 0;  ///< Of the WAL sender that holds the slot for us.
    bool is_failover_slot = false;
    bool parks = false;
    std::string good_version;  ///< The last catalog version that is known to have hidden no row.
    /// Called before any position is written under another version. It throws a gap if rows were left out.
    std::function<void(PgConnection&)> examine;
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

  [[nodiscard]] bool record_unless_catalog_changed(const Position& position);
  void adopt_new_version();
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
