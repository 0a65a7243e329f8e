#pragma once

#include <optional>
#include <string>

#include "base/source.h"
#include "base/timestamp.h"
#include "cdc/pg/connection.h"

// `status` and `check` ask only the servers. So the active relay leaves in outbox_relay.stalls what its /readyz says.
// Both functions block and throw Error.
namespace outbox {

struct Stall : Hindrance {
  Duration lasted{};
};

/// For the relay whose WAL sender is `sender_pid`.
void record_stall(PgConnection& sql, const std::string& slot, int sender_pid, const Stall& stall);

struct StallReport : Hindrance {
  std::optional<Timestamp> since;  ///< Only a running relay knows it.
};

/// Nothing also if the relay that recorded it has let go of the slot, or this role may not see that relay's sessions.
[[nodiscard]] std::optional<StallReport> find_recorded_stall(PgConnection& sql, const std::string& slot);

}  // namespace outbox
