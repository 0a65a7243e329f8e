#pragma once

#include <span>
#include <string>
#include <vector>

#include "base/store.h"
#include "cdc/pg/connection.h"

namespace outbox {

/// One slot's part of outbox_relay.parked. Everything here blocks and throws Error.
class ParkedTable {
 public:
  ParkedTable(PgConnection& sql, std::string slot) : sql_(sql), slot_(std::move(slot)) {}

  /// Returns when the events are as durable as the application's own commits, on synchronous standbys too.
  void park(std::span<const Parking> parkings) const;
  void remove(std::span<const std::int64_t> entries) const;

  /// Asks the running relay to park the message that it holds, and waits until it has.
  void request(const std::string& message_id, Duration patience) const;
  [[nodiscard]] bool is_requested(const std::string& message_id) const;

 private:
  PgConnection& sql_;
  std::string slot_;
};

}  // namespace outbox
