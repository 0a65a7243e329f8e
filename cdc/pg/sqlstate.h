#pragma once

#include <string>
#include <string_view>

#include "base/error.h"

namespace outbox {

/// What a SQLSTATE means for the relay, with the next step. `hint` is the server's own, and is used if we have none.
[[nodiscard]] Error postgres_error(const std::string& sqlstate, const std::string& cause, std::string_view hint = {});

}  // namespace outbox
