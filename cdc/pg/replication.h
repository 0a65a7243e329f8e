#pragma once

#include "cdc/pg/connection.h"

namespace outbox {

/// Tells the sender of a logical stream that all before `settled` may go. Never blocks, and gives true if some of the
/// report is still to be flushed. Throws Error.
[[nodiscard]] bool send_status(PgConnection& replication, Lsn settled, bool wants_reply);

}  // namespace outbox
