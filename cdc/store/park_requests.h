#pragma once

#include <string>

#include "cdc/pg/connection.h"

// How `parked add` reaches the running relay, which removes the request as it parks. Both block and throw Error.
namespace outbox {

/// Asks the relay of the slot to park the message that it holds, and waits until it has.
void request_parking(PgConnection& sql, const std::string& slot, const std::string& message_id, Duration patience);
[[nodiscard]] bool is_parking_requested(PgConnection& sql, const std::string& slot, const std::string& message_id);

}  // namespace outbox
