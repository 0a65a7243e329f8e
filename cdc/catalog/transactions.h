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

}  // namespace outbox
