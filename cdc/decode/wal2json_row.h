#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/event.h"

namespace outbox {

/// A wal2json insert, taken apart into what is the same from row to row and what is not. The JSON parser reads a token
/// byte by byte into two growing copies, and converts numbers. For every row that would be most of the relay's CPU
/// time, and several times a large event's size in memory. So it is given only a shape, and only when that changes.
struct Wal2jsonRow {
  /// The values point into `frame`. Throws Error.
  void read(std::string_view frame);

  std::string shape;                     ///< The frame from its schema on, with 0 in place of each value.
  std::vector<std::string_view> values;  ///< By column, as JSON.
};

/// From one of those values to the form that a Row holds. Throws Error.
[[nodiscard]] std::optional<std::string> from_wal2json_value(ColumnKind kind, std::string_view json);

}  // namespace outbox
