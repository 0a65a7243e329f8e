#pragma once

#include <optional>
#include <string>

#include "base/position.h"
#include "cdc/pg/connection.h"

// Reading outbox_relay.positions. Everything here blocks and throws Error.
namespace outbox {

/// Whether the LSNs in a record mean anything on this server.
enum class Lineage {
  own,
  before_failover,  ///< It is from a timeline that this one forked from, and lies before the fork.
  foreign,          ///< As after pg_dump or pg_upgrade. Nothing in it counts.
};

struct PositionRecord {
  Position position;
  Lineage lineage = Lineage::own;
  Lsn fork;                     ///< For before_failover: where this server left the record's timeline.
  std::string counted_with;     ///< The message prefix. An ordinal means the same only while that does.
  std::string catalog_version;  ///< The last that is known to have hidden no row.
  bool needs_resend = false;
};

/// Nothing if the slot has no record. Read the slot before this, and never in the same snapshot: the record is written
/// before the slot moves, so only in that order can a slot never seem to be ahead.
[[nodiscard]] std::optional<PositionRecord> find_position(PgConnection& sql, const std::string& slot);

}  // namespace outbox
