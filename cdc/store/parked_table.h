#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/store.h"
#include "cdc/pg/connection.h"

namespace outbox {

struct ParkedEntry {
  std::int64_t entry;
  std::string message_id;
  std::string reason;
  Timestamp parked_at;
  Lsn commit_lsn;
};

/// One slot's part of outbox_relay.parked. Everything here blocks and throws Error.
class ParkedTable {
 public:
  ParkedTable(PgConnection& sql, std::string slot) : sql_(sql), slot_(std::move(slot)) {}

  /// Throws unless the table exists and this role may read and write it.
  void require_access() const;

  /// Returns when the events are as durable as the application's own commits, on synchronous standbys too.
  void park(std::span<const Parking> parkings) const;
  void remove(std::span<const std::int64_t> entries) const;

  [[nodiscard]] std::int64_t count() const;

  /// Oldest first. With `ids`, only those, and each must be there.
  [[nodiscard]] std::vector<ParkedEntry> list(std::span<const std::string> ids = {}) const;

  /// Asks the running relay to park the message that it holds, and waits until it has.
  void request(const std::string& message_id, Duration patience) const;
  [[nodiscard]] bool is_requested(const std::string& message_id) const;

 private:
  PgConnection& sql_;
  std::string slot_;
};

}  // namespace outbox
