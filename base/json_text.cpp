#include "base/json_text.h"

#include <nlohmann/json.hpp>

namespace outbox {

bool is_json(std::string_view text) {
  // The parser would pass over a byte-order mark, and take a NUL for the end.
  return !text.starts_with('\xEF') && text.find('\0') == std::string_view::npos && nlohmann::json::accept(text);
}

std::string json_string(std::string_view text) { return nlohmann::json(text).dump(); }

}  // namespace outbox
