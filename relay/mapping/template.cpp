#include "relay/mapping/template.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/text.h"
#include "relay/mapping/json_headers.h"

namespace outbox {
namespace {

constexpr std::string_view kMemberPrefix = "headers.";

Error unknown_name(const Layout& layout, std::string_view name, std::string_view where, const std::string& hint = {}) {
  return {Fault::config, fmt::format("{} names {}, which is no column and no role of one", where, cite(name)),
          "the columns are " + list_columns(layout) + hint};
}

}  // namespace

std::optional<std::size_t> Scope::column(std::string_view name) const {
  const auto role = find_role(name);
  return role && roles[*role] ? roles[*role] : find_column(layout, name);
}

std::size_t Scope::required_column(std::string_view name, std::string_view where) const {
  if (const auto found = column(name)) return *found;
  throw unknown_name(layout, name, where);
}

std::optional<std::string> Scope::constant(std::string_view name) const {
  if (table == nullptr || table->name.empty() || (name != "schema" && name != "table") || column(name))
    return std::nullopt;
  return name == "schema" ? table->schema : table->name;
}

std::optional<std::string> RowValues::header(std::string_view name) {
  if (!headers_) headers_ = take_headers();
  const auto found = std::ranges::find(*headers_, name, &Header::name);
  if (found == headers_->end() || std::holds_alternative<std::monostate>(found->value.content)) return std::nullopt;
  return header_text(found->value);
}

HeaderTable RowValues::take_headers() {
  if (headers_) return *std::exchange(headers_, std::nullopt);
  return headers_column_ && row_.values[*headers_column_] ? parse_headers(*row_.values[*headers_column_])
                                                          : HeaderTable{};
}

Template::Template(std::string_view text, std::string setting, Need need)
    : text_(text), setting_(std::move(setting)), need_(need) {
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

std::string Template::literal_text(std::string_view stand_in) const {
  std::string text;
  for (const auto& slot : slots_) text.append(slot.before).append(stand_in);
  return text + tail_;
}

bool Template::names(Role role) const {
  return std::ranges::any_of(slots_, [&](const Slot& slot) { return split(slot.name, '?').front() == name_of(role); });
}

Template Template::bound_to(const Scope& scope) const {
  auto bound = *this;
  for (auto& slot : bound.slots_) bind(slot, scope);
  return bound;
}

// A column's name may itself end in a question mark or start with "headers.", and then the column is meant.
void Template::bind(Slot& slot, const Scope& scope) const {
  slot.column = scope.column(slot.name);
  if (!slot.column && slot.name.ends_with('?')) {
    slot.name.pop_back();
    if (need_ == Need::required) {
      throw Error{Fault::config,
                  fmt::format("{} cannot be left out, so {{{}?}} has no meaning in it", setting_, slot.name),
                  "remove the question mark, and give the column a default if it can be NULL"};
    }
    slot.is_optional = true;
    slot.column = scope.column(slot.name);
  }
  if (!slot.column && slot.name.starts_with(kMemberPrefix)) {
    slot.member = slot.name.substr(kMemberPrefix.size());
    slot.column = scope.roles[Role::headers];
  }
  slot.constant = scope.constant(slot.name);
  if (slot.column || slot.constant || slot.is_optional) return;
  if (slot.member) {
    throw Error{Fault::config, fmt::format("{} names {}, and no column holds the headers", setting_, cite(slot.name)),
                "name it with --column headers=NAME"};
  }
  throw unknown_name(scope.layout, slot.name, setting_,
                     need_ == Need::optional ? fmt::format("; if it may be absent, write {{{}?}}", slot.name) : "");
}

std::optional<std::string> Template::render(RowValues& values, Escape escape) const {
  std::string text;
  const Slot* lacking = nullptr;
  for (const auto& slot : slots_) {
    auto value = slot.constant;
    if (!value) value = slot.member ? values.header(*slot.member) : text_of(values.row(), slot.column);
    if (!value && slot.is_optional) return std::nullopt;
    if (!value && lacking == nullptr) lacking = &slot;
    if (value) text.append(slot.before).append(escape != nullptr ? escape(*value) : std::move(*value));
  }
  // Empty text in its place would make a routing key that reaches other queues.
  if (lacking != nullptr) refuse_null(*lacking, *values.row().layout);
  text += tail_;
  return text;
}

void Template::refuse_null(const Slot& slot, const Layout& layout) const {
  throw InvalidEvent{fmt::format(
      "its {}, and {} needs it{}",
      slot.member ? fmt::format("header {} is null or absent", cite(*slot.member))
                  : fmt::format("column {} is NULL", cite(layout[*slot.column].name)),
      setting_, need_ == Need::optional ? fmt::format(" (write {{{}?}} to do without it)", slot.name) : "")};
}

std::vector<std::size_t> Template::columns() const {
  std::vector<std::size_t> used;
  for (const auto& slot : slots_) {
    if (slot.column) used.push_back(*slot.column);
  }
  return used;
}

std::vector<std::string> Template::absent_names() const {
  std::vector<std::string> absent;
  for (const auto& slot : slots_) {
    if (!slot.column && !slot.constant) absent.push_back(slot.name);
  }
  return absent;
}

}  // namespace outbox
