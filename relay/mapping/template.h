#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/event.h"
#include "relay/mapping/roles.h"

namespace outbox {

/// A value of a row as text, or nothing for NULL. bytea is spelled as PostgreSQL spells it.
[[nodiscard]] std::optional<std::string> text_of(const Row& row, std::optional<std::size_t> column);

/// Finds the column that a role or column name stands for. A role comes first. Throws Error, which mentions `where`.
[[nodiscard]] std::size_t column_named(const Layout& layout, const Roles& roles, std::string_view name,
                                       std::string_view where);

/// Text with {name} in place of values of a row. {{ and }} are literal braces.
class Template {
 public:
  /// `setting` names the template in errors. Throws Error if a brace is unmatched.
  Template(std::string_view text, std::string setting);

  /// The text, if no part of it comes from a row.
  [[nodiscard]] std::optional<std::string> fixed() const;

  /// A copy that can render rows of `layout`. Throws Error if a name is unknown.
  [[nodiscard]] Template bound_to(const Layout& layout, const Roles& roles) const;

  /// For a bound template. Throws InvalidEvent if a value is NULL.
  [[nodiscard]] std::string render(const Row& row) const;
  [[nodiscard]] std::vector<std::size_t> columns() const;

  [[nodiscard]] const std::string& text() const { return text_; }

 private:
  struct Slot {
    std::string before;
    std::string name;
    std::size_t column = 0;
  };

  std::string text_;
  std::string setting_;
  std::vector<Slot> slots_;
  std::string tail_;
};

}  // namespace outbox
