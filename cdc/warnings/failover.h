#pragma once

#include <string>

#include "cdc/catalog/slots.h"

// Whether the slots would survive a failover. Both checks describe what they found, or throw an Error that is a
// warning.
namespace outbox {

/// By what the primary shows. `slot` is null if there is none yet.
[[nodiscard]] std::string check_failover(PgConnection& sql, const Slot* slot);

/// By asking the other hosts of the connection string for their copies of the slots.
[[nodiscard]] std::string check_other_hosts(PgConnection& sql, const Slot& slot);

}  // namespace outbox
