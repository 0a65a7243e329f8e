#pragma once

#include <span>
#include <string>

#include "base/set_aside.h"
#include "cdc/pg/connection.h"

namespace outbox {

/// Does the work on one slot's events that are set aside. Additions are then as durable as the application's own
/// commits, on synchronous standbys too. Blocks. Throws Error, after which the connection may be in a failed
/// transaction.
SetAsideAnswer perform(PgConnection& sql, const std::string& slot, const SetAsideWork& work);

/// Removes them undelivered, which leaves a record. Blocks; throws Error.
void discard_entries(PgConnection& sql, const std::string& slot, std::span<const SetAsideRef> entries);

}  // namespace outbox
