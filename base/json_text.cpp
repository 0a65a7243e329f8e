#include "base/json_text.h"

#include <nlohmann/json.hpp>

#include "base/text.h"

namespace outbox {

bool is_json(std::string_view text) {
  // The parser would pass over a byte-order mark, and take a NUL for the end.
  if (text.starts_with('\xEF') || text.find('\0') != std::string_view::npos) return false;
  // It would refuse half a surrogate pair, which the grammar allows and which cutting a string in JavaScript gives.
  return nlohmann::json::accept(text) ||
         nlohmann::json::accept(replace_all(replace_all(text, R"(\ud)", R"(\u0)"), R"(\uD)", R"(\u0)"));
}

std::string json_string(std::string_view text) { return nlohmann::json(text).dump(); }

}  // namespace outbox
