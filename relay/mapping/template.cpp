#include "relay/mapping/template.h"

#include <fmt/core.h>

#include <utility>

#include "base/error.h"
#include "base/text.h"

namespace outbox {

std::optional<std::string> text_of(const Row& row, std::optional<std::size_t> column) {
  if (!column) return std::nullopt;
  const auto& value = row.values[*column];
  if (value && (*row.layout)[*column].kind == ColumnKind::bytes) return "\\x" + to_hex(*value);
  return value;
}

std::size_t column_named(const Layout& layout, const Roles& roles, std::string_view name, std::string_view where) {
  if (const auto role = find_role(name); role && roles[*role]) return *roles[*role];
  if (const auto column = find_column(layout, name)) return *column;
  throw Error{Fault::config, fmt::format("{} names {}, which is no column and no role of one", where, cite(name)),
              "the columns are " + list_columns(layout)};
}

Template::Template(std::string_view text, std::string setting) : text_(text), setting_(std::move(setting)) {
  while (!text.empty()) {
    if (text.starts_with("{{") || text.starts_with("}}")) {
      tail_ += text.front();
      text.remove_prefix(2);
    } else if (text.front() == '{' || text.front() == '}') {
      const auto close = text.find_first_of("{}", 1);
      if (text.front() == '}' || close == std::string_view::npos || text[close] == '{' || close == 1) {
        throw Error{Fault::config, fmt::format("{} has a stray brace", cite(text_)),
                    "write {name} for a role or column, and {{ or }} for a brace"};
      }
      slots_.push_back({std::exchange(tail_, {}), std::string{text.substr(1, close - 1)}});
      text.remove_prefix(close + 1);
    } else {
      tail_ += text.front();
      text.remove_prefix(1);
    }
  }
}

std::optional<std::string> Template::fixed() const { return slots_.empty() ? std::optional{tail_} : std::nullopt; }

Template Template::bound_to(const Layout& layout, const Roles& roles) const {
  auto bound = *this;
  for (auto& slot : bound.slots_) slot.column = column_named(layout, roles, slot.name, setting_);
  return bound;
}

std::string Template::render(const Row& row) const {
  std::string text;
  for (const auto& slot : slots_) {
    const auto value = text_of(row, slot.column);
    // Empty text in its place would make a routing key that reaches other queues.
    if (!value) {
      throw InvalidEvent{
          fmt::format("its column {} is NULL, and {} needs it", cite((*row.layout)[slot.column].name), setting_)};
    }
    text.append(slot.before).append(*value);
  }
  text += tail_;
  return text;
}

std::vector<std::size_t> Template::columns() const {
  std::vector<std::size_t> used;
  used.reserve(slots_.size());
  for (const auto& slot : slots_) used.push_back(slot.column);
  return used;
}

}  // namespace outbox
