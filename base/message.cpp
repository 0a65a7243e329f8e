#include "base/message.h"

#include <fmt/core.h>

#include "base/text.h"

namespace outbox {
namespace {

struct HeaderAsJson {
  std::string operator()(std::monostate) const { return "null"; }
  std::string operator()(const std::string& text) const { return json_string(text); }
  std::string operator()(const HeaderTable& table) const {
    std::vector<std::string> members;
    members.reserve(table.size());
    for (const auto& [name, value] : table)
      members.push_back(json_string(name) + ":" + std::visit(*this, value.content));
    return "{" + join(members, ",") + "}";
  }
  std::string operator()(const HeaderValue::Array& array) const {
    std::vector<std::string> items;
    items.reserve(array.size());
    for (const auto& item : array) items.push_back(std::visit(*this, item.content));
    return "[" + join(items, ",") + "]";
  }
  std::string operator()(const auto& scalar) const { return fmt::format("{}", scalar); }
};

}  // namespace

std::string header_json(const HeaderValue& value) { return std::visit(HeaderAsJson{}, value.content); }

std::string header_text(const HeaderValue& value) {
  if (const auto* text = std::get_if<std::string>(&value.content)) return *text;
  return std::holds_alternative<std::monostate>(value.content) ? "" : header_json(value);
}

}  // namespace outbox
