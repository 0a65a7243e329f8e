#pragma once

#include <string>
#include <string_view>

namespace outbox {

/// Whether `text` is one JSON value and nothing else, so that it can be embedded in another as it is.
[[nodiscard]] bool is_json(std::string_view text);

/// `text`, which must be UTF-8, as a JSON string.
[[nodiscard]] std::string json_string(std::string_view text);

}  // namespace outbox
