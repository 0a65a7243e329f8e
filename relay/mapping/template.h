#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/event.h"
#include "base/message.h"
#include "relay/mapping/roles.h"

namespace outbox {

/// What the names in a template, or in --match, can stand for.
struct Scope {
  const Layout& layout;
  const Roles& roles;
  const OutboxTable* table;  ///< Null for a logical message.

  /// A role comes before a column.
  [[nodiscard]] std::optional<std::size_t> column(std::string_view name) const;
  /// The same, and throws an Error that mentions `where` if there is none.
  [[nodiscard]] std::size_t required_column(std::string_view name, std::string_view where) const;
  /// What `schema` and `table` stand for, where no column has that name.
  [[nodiscard]] std::optional<std::string> constant(std::string_view name) const;
};

/// What templates can take from one row, which must outlive this. Its headers are parsed when they are first needed.
class RowValues {
 public:
  RowValues(const Row& row, const Roles& roles) : row_(row), headers_column_(roles[Role::headers]) {}

  [[nodiscard]] const Row& row() const { return row_; }

  /// Both throw InvalidEvent if the headers cannot be read.
  [[nodiscard]] std::optional<std::string> header(std::string_view name);
  [[nodiscard]] HeaderTable take_headers();

 private:
  const Row& row_;
  std::optional<std::size_t> headers_column_;
  std::optional<HeaderTable> headers_;
};

/// Text with {name} in place of a value of a row, and {headers.name} in place of a member of its headers. {{ and }} are
/// literal braces. With {name?}, the whole template has no value if that one is NULL or absent.
class Template {
 public:
  enum class Need {
    required,  ///< A message cannot do without it, so {name?} is refused.
    optional,
  };
  using Escape = std::string (*)(std::string_view);

  /// `setting` names the template in errors. Throws Error if a brace is unmatched.
  Template(std::string_view text, std::string setting, Need need = Need::required);

  /// The text, if no part of it comes from a row.
  [[nodiscard]] std::optional<std::string> fixed() const;
  /// The parts that do not come from a row, with `stand_in` for each that does.
  [[nodiscard]] std::string literal_text(std::string_view stand_in = "") const;
  [[nodiscard]] bool names(Role role) const;

  /// A copy that can render rows of the scope. Throws Error if a name is unknown.
  [[nodiscard]] Template bound_to(const Scope& scope) const;

  /// These two are for a bound template. This throws InvalidEvent if a value that it needs is NULL, and always gives
  /// a value if the template is required. `escape` is applied to what comes from the row.
  [[nodiscard]] std::optional<std::string> render(RowValues& values, Escape escape = nullptr) const;
  [[nodiscard]] std::vector<std::size_t> columns() const;

  /// The names that stand for nothing: all until it is bound, and then those of the form {name?} that no column has.
  [[nodiscard]] std::vector<std::string> absent_names() const;

  [[nodiscard]] const std::string& text() const { return text_; }
  [[nodiscard]] const std::string& setting() const { return setting_; }

 private:
  struct Slot {
    std::string before;
    std::string name;  ///< Once it is bound, without the question mark.
    std::optional<std::size_t> column;
    std::optional<std::string> member;  ///< Of the headers, which `column` then holds.
    std::optional<std::string> constant;
    bool is_optional = false;
  };

  void bind(Slot& slot, const Scope& scope) const;
  [[noreturn]] void refuse_null(const Slot& slot, const Layout& layout) const;

  std::string text_;
  std::string setting_;
  Need need_;
  std::vector<Slot> slots_;
  std::string tail_;
};

}  // namespace outbox
