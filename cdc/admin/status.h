#pragma once

#include <optional>

#include "cdc/catalog/slots.h"
#include "cdc/record/stall_record.h"
#include "cdc/slot/capture.h"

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

/// Why events do not flow, by the relay's word or else the server's. Blocks; throws Error.
[[nodiscard]] std::optional<StallReport> find_stall(PgConnection& sql, const Slot& slot);

}  // namespace outbox
