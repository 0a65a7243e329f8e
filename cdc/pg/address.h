#pragma once

#include <string>

namespace outbox {

/// Throws an Error, which repeats nothing of the text, unless it is a connection string that libpq reads as meant.
void validate_conninfo(const std::string& conninfo);

/// The user that the string or PGUSER names; empty if neither does.
[[nodiscard]] std::string user_of(const std::string& conninfo);

}  // namespace outbox
