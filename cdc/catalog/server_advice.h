#pragma once

#include <string>
#include <string_view>

#include "cdc/pg/connection.h"

// A managed service keeps the superuser to itself, so the usual commands fail there. These give what works on the
// server at hand. They block and throw Error.
namespace outbox {

/// How to give a setting of the server a value, which is spelled as in SQL.
[[nodiscard]] std::string how_to_set(PgConnection& sql, const std::string& setting, std::string_view value);

/// How to let the current role open replication connections.
[[nodiscard]] std::string how_to_allow_replication(PgConnection& sql);

}  // namespace outbox
