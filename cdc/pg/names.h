#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace outbox {

/// In double quotes only where SQL needs them, apart from keywords: use quote_name() to build a statement.
[[nodiscard]] std::string show_name(std::string_view name);
[[nodiscard]] std::string quote_name(std::string_view name);

/// A string constant for a replication command, or for SQL with standard_conforming_strings on.
[[nodiscard]] std::string quote_text(std::string_view text);

/// An array value, to be passed as a parameter.
[[nodiscard]] std::string array_literal(std::span<const std::string> items);
[[nodiscard]] std::string array_literal(std::span<const std::optional<std::string>> items);
[[nodiscard]] std::string array_literal(std::span<const std::int64_t> numbers);

/// A pattern for LIKE. Unless `text` is wild, it matches only that.
[[nodiscard]] std::string like_pattern(std::string_view text, bool is_wild);

struct TableName {
  std::string schema;  ///< Empty if the search path is to decide.
  std::string name;

  /// Reads SQL's spelling: unquoted names are folded to lower case. Throws Error.
  [[nodiscard]] static TableName parse(std::string_view text);

  [[nodiscard]] std::string sql() const;
  [[nodiscard]] std::string str() const;

  friend auto operator<=>(const TableName&, const TableName&) = default;
};

/// A table's name in which `*` stands for any text, unless it is in quotes.
struct TablePattern {
  TableName text;
  bool schema_is_wild = false;
  bool name_is_wild = false;

  /// Throws Error.
  [[nodiscard]] static TablePattern parse(std::string_view text);

  [[nodiscard]] bool is_wild() const { return schema_is_wild || name_is_wild; }
  /// A pattern without a schema matches in every schema.
  [[nodiscard]] bool matches(const TableName& table) const;
  /// The same as an SQL condition on two expressions.
  [[nodiscard]] std::string matches_sql(std::string_view schema, std::string_view name) const;
  [[nodiscard]] std::string str() const;

  friend bool operator==(const TablePattern&, const TablePattern&) = default;
};

}  // namespace outbox
