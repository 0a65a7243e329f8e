#pragma once

#include <optional>
#include <string>

#include "base/position.h"
#include "cdc/slot/capture.h"

// Reading outbox_relay.positions. Everything here blocks and throws Error.
namespace outbox {

/// Whether the LSNs in a record mean anything on this server.
enum class Lineage {
  own,
  before_failover,  ///< It is from a timeline that this one forked from, and lies before the fork.
  foreign,          ///< As after pg_dump or pg_upgrade. Nothing in it counts, apart from `armed`.
};

struct PositionRecord {
  bool armed = false;
  std::optional<Position> position;  ///< Unset until a relay or `init` could know it.
  Lineage lineage = Lineage::own;
  Lsn fork;                ///< For before_failover: where this server left the record's timeline.
  std::string counted_in;  ///< See counting_of().
  std::optional<std::string> capture_stamp;
  bool needs_resend = false;
};

/// An SQL condition on the row `p`: this very database wrote it, and it was not copied here.
inline constexpr std::string_view kWrittenHere = "(p.origin = outbox_relay.origin() AND p.written_by = p.xmin)";

/// Whether `init` has added the table, and this server can be written to.
[[nodiscard]] bool records_positions(PgConnection& sql);

/// Nothing also if positions are not recorded. Read the slot before this, and never in the same snapshot: the record
/// is written before the slot moves, so only in that order can a slot never seem to be ahead.
[[nodiscard]] std::optional<PositionRecord> find_position(PgConnection& sql, const std::string& slot);

/// What decides which changes of a transaction are events. An ordinal means the same only while this does.
[[nodiscard]] std::string counting_of(const CaptureIdentity& capture);

}  // namespace outbox
