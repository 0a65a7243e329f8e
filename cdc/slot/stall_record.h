#pragma once

#include <optional>
#include <string>

#include "base/timestamp.h"
#include "cdc/pg/connection.h"

// `status` and `check` ask only the servers. So the active relay leaves in outbox_relay.stalls what its /readyz says.
// Without that table both functions do nothing. They block and throw Error.
namespace outbox {

/// Why a relay's events cannot flow. Without a cause, they can.
struct Stall {
  std::string cause;
  std::string held_id;
  Duration lasted{};
};

/// For the relay whose WAL sender is `sender_pid`.
void record_stall(PgConnection& sql, const std::string& slot, int sender_pid, const Stall& stall);

struct RecordedStall {
  std::string cause;
  std::string held_id;
  Timestamp since;
};

/// Nothing also if the relay that recorded it has let go of the slot, or this role may not see that relay's sessions.
[[nodiscard]] std::optional<RecordedStall> find_stall(PgConnection& sql, const std::string& slot);

}  // namespace outbox
