#pragma once

#include <string>
#include <string_view>

#include "base/message.h"

namespace outbox {

/// One header for each member of a JSON object, and none for the usual spellings of "none". Values keep their type,
/// except that a number which no 64-bit type holds exactly becomes its text. Throws InvalidEvent, which repeats no
/// value.
[[nodiscard]] HeaderTable parse_headers(std::string_view json);

}  // namespace outbox
