#pragma once

#include <cstdint>
#include <string_view>

#include "cdc/pg/connection.h"

// Waiting for other sessions' transactions. Both block, and throw Error after --timeout.
namespace outbox {

/// Waits for those that are writing to these tables now. `table_oids` is an SQL expression for a set.
void await_writers(PgConnection& sql, std::string_view table_oids);

/// A commit can be in the stream before other sessions see what it did to the catalog. This waits until they do.
void await_visibility(PgConnection& sql, std::uint32_t xid);

/// How long a write waits for a lock before it says who is in the way.
[[nodiscard]] inline Duration lock_patience(const PgConnection& sql) {
  return std::min<Duration>(5s, sql.timeout() / 2);
}

/// For a statement that has given up on a lock: who is most likely in its way on that table, and what to do. The table
/// is an SQL expression for its OID.
[[nodiscard]] std::string advise_on_lock(PgConnection& sql, std::string_view table_oid);

}  // namespace outbox
