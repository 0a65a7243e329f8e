#include "cdc/pg/names.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <fnmatch.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace outbox {
namespace {

constexpr std::size_t kLongestName = 63;

bool needs_no_quotes(std::string_view name) {
  return !name.empty() && std::isdigit(static_cast<unsigned char>(name.front())) == 0 &&
         std::ranges::all_of(name, [](unsigned char letter) {
           return std::islower(letter) != 0 || std::isdigit(letter) != 0 || letter == '_' || letter >= 0x80;
         });
}

/// Takes one name from the front of `text`. Empty if there is none.
std::string take_name(std::string_view& text, bool& is_wild) {
  is_wild = false;
  if (!text.starts_with('"')) {
    auto name = lowercase(text.substr(0, text.find('.')));
    text.remove_prefix(name.size());
    is_wild = name.find('*') != std::string::npos;
    return needs_no_quotes(replace_all(replace_all(name, "$", "_"), "*", "_")) ? name : "";
  }
  std::string name;
  // A doubled quote reads as two quoted parts side by side.
  while (text.starts_with('"')) {
    const auto close = text.find('"', 1);
    if (close == std::string_view::npos) return "";
    name += text.substr(1, close - 1);
    text.remove_prefix(close + 1);
    if (text.starts_with('"')) name += '"';
  }
  return name;
}

}  // namespace

std::string quote_name(std::string_view name) { return '"' + replace_all(name, "\"", "\"\"") + '"'; }
std::string show_name(std::string_view name) { return needs_no_quotes(name) ? std::string{name} : quote_name(name); }
std::string quote_text(std::string_view text) { return '\'' + replace_all(text, "'", "''") + '\''; }

std::string array_literal(std::span<const std::string> items) {
  return array_literal(std::vector<std::optional<std::string>>{items.begin(), items.end()});
}

std::string array_literal(std::span<const std::optional<std::string>> items) {
  std::string literal = "{";
  for (const auto& item : items) {
    if (literal.size() > 1) literal += ',';
    if (!item) {
      literal += "NULL";
      continue;
    }
    literal += '"';
    for (const char letter : *item) {
      if (letter == '\\' || letter == '"') literal += '\\';
      literal += letter;
    }
    literal += '"';
  }
  return literal + "}";
}

std::string array_literal(std::span<const std::int64_t> numbers) {
  return fmt::format("{{{}}}", fmt::join(numbers, ","));
}

TablePattern TablePattern::parse(std::string_view text) {
  auto rest = trim(text);
  TablePattern pattern;
  auto& table = pattern.text;
  table.name = take_name(rest, pattern.name_is_wild);
  if (!table.name.empty() && rest.starts_with('.')) {
    rest.remove_prefix(1);
    table.schema = table.name;
    pattern.schema_is_wild = pattern.name_is_wild;
    table.name = take_name(rest, pattern.name_is_wild);
  }
  // PostgreSQL would cut a longer name short, and might then find another table.
  if (table.name.empty() || !rest.empty() || std::max(table.name.size(), table.schema.size()) > kLongestName) {
    throw Error{
        Fault::config, cite(text) + " is not a table name",
        R"(spell it as in SQL, in at most 63 bytes a name: outbox, app.outbox, 'tenant_*.outbox' or '"App"."Outbox"')"};
  }
  return pattern;
}

// A name without quotes holds none of the other characters that are special to fnmatch().
bool TablePattern::matches(const TableName& table) const {
  const auto fits = [](const std::string& wanted, bool is_wild, const std::string& name) {
    return is_wild ? fnmatch(wanted.c_str(), name.c_str(), 0) == 0 : wanted == name;
  };
  return fits(text.name, name_is_wild, table.name) &&
         (text.schema.empty() || fits(text.schema, schema_is_wild, table.schema));
}

std::string like_pattern(std::string_view text, bool is_wild) {
  const auto escaped = replace_all(replace_all(replace_all(text, "\\", "\\\\"), "_", "\\_"), "%", "\\%");
  return is_wild ? replace_all(escaped, "*", "%") : escaped;
}

std::string TablePattern::matches_sql(std::string_view schema, std::string_view name) const {
  const auto fits = [](std::string_view expression, const std::string& wanted, bool is_wild) {
    return is_wild ? fmt::format("{} LIKE {}", expression, quote_text(like_pattern(wanted, true)))
                   : fmt::format("{} = {}", expression, quote_text(wanted));
  };
  return fits(name, text.name, name_is_wild) +
         (text.schema.empty() ? "" : " AND " + fits(schema, text.schema, schema_is_wild));
}

std::string TablePattern::str() const {
  const auto schema = schema_is_wild ? text.schema : show_name(text.schema);
  return (text.schema.empty() ? "" : schema + ".") + (name_is_wild ? text.name : show_name(text.name));
}

TableName TableName::parse(std::string_view text) {
  const auto pattern = TablePattern::parse(text);
  if (pattern.is_wild()) throw Error{Fault::config, cite(text) + " is a pattern, and not a table name"};
  return pattern.text;
}

std::string TableName::sql() const { return (schema.empty() ? "" : quote_name(schema) + ".") + quote_name(name); }
std::string TableName::str() const { return (schema.empty() ? "" : show_name(schema) + ".") + show_name(name); }

}  // namespace outbox
