#include "cdc/decode/logical_message.h"

#include <nlohmann/json.hpp>
#include <set>

#include "base/text.h"

namespace outbox {
namespace {

/// Takes the text up to the next comma, colon or closing brace that is neither nested nor in a string. The JSON is
/// known to be valid. No parser gives a value's own bytes, and the payload must not be rewritten.
std::string_view take_token(std::string_view& rest) {
  std::size_t end = 0;
  bool in_string = false;
  for (int depth = 0; in_string || depth > 0 || (rest[end] != ',' && rest[end] != ':' && rest[end] != '}'); ++end) {
    const char letter = rest[end];
    if (letter == '\\') ++end;
    if (letter == '"') in_string = !in_string;
    if (!in_string && (letter == '{' || letter == '[')) ++depth;
    if (!in_string && (letter == '}' || letter == ']')) --depth;
  }
  const auto token = trim(rest.substr(0, end));
  rest.remove_prefix(end + 1);
  return token;
}

/// Nothing if it has half a surrogate pair, which has no UTF-8 form.
std::optional<std::string> unquoted(std::string_view token) {
  const auto text = nlohmann::json::parse(token, nullptr, false);
  return text.is_string() ? std::optional{text.get<std::string>()} : std::nullopt;
}

/// False if a name is repeated, or a name or value is no text.
bool read_members(std::string_view members, Layout& columns, Row& row) {
  std::set<std::string> names;
  while (!members.empty()) {
    const auto key = take_token(members);
    if (key.empty()) break;  // the empty object
    const auto name = unquoted(key);
    const auto value = take_token(members);
    if (!name || !names.insert(*name).second) return false;
    // These keep their bytes, quotes included. Any other string is unquoted, as a text column would be.
    const bool embedded = name == "payload" || name == "headers";
    columns.push_back({*name, embedded ? ColumnKind::json : ColumnKind::text});
    auto& cell = row.values.emplace_back();
    if (value == "null") continue;
    cell = value.starts_with('"') && !embedded ? unquoted(value) : std::string{value};
    if (!cell) return false;
  }
  return true;
}

}  // namespace

Row row_of_message(std::string_view content, std::shared_ptr<const Layout>& layout) {
  Layout columns;
  Row row;
  const auto object = trim(content);
  if (!object.starts_with('{') || !is_json(object) || !read_members(object.substr(1), columns, row)) {
    columns = {{std::string{kUnreadableContent}, ColumnKind::text}};
    row.values = {std::string{content}};
  }
  // The mapping knows a shape by its pointer, and would bind its settings afresh for each new one.
  if (!layout || *layout != columns) layout = std::make_shared<const Layout>(std::move(columns));
  row.layout = layout;
  return row;
}

}  // namespace outbox
