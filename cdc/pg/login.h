#pragma once

#include <libpq-fe.h>

#include <string>

#include "base/error.h"
#include "cdc/pg/address.h"

namespace outbox {

/// Blocks for a bounded time, apart from name resolution. The caller owns the connection. Throws Error.
[[nodiscard]] PGconn* log_in(const PostgresAddress& address, bool replication);

/// A standby cannot record a position. To a relay that has run before, this is a failover, and it tries again.
[[nodiscard]] Error standby_refusal();

[[nodiscard]] PGPing ping(PostgresAddress address);

/// libpq's last message, on one line.
[[nodiscard]] std::string last_error(const PGconn* connection);

}  // namespace outbox
