#pragma once

#include <optional>

#include "cdc/slot/capture.h"
#include "cdc/slot/slots.h"

namespace outbox {

/// How far back a replay can start.
struct Reach {
  Lsn lsn;                        ///< Unset if no slot can be read.
  std::optional<Timestamp> time;  ///< Of the first commit from there on.
  Bytes history_retains;
};

/// Leaves unset what it cannot find out, since `status` is most needed when something is broken. Blocks, and throws
/// Error only if the connection breaks.
[[nodiscard]] Reach find_reach(PgConnection& sql, const CaptureConfig& config);

/// Why events do not flow; nothing if that is not known. It has no time if only the server shows it. Blocks; throws
/// Error.
struct Holdup {
  std::string cause;
  std::optional<Timestamp> since;
  std::string held_id;
};
[[nodiscard]] std::optional<Holdup> find_holdup(PgConnection& sql, const Slot& slot);

}  // namespace outbox
