#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace outbox {

/// A wal2json row with its long string values taken out. The JSON parser reads a token byte by byte into two growing
/// copies. For payloads that would be most of the relay's CPU time, and several times a large event's size in memory.
struct LongValues {
  /// Points into `frame`.
  explicit LongValues(std::string_view frame);

  std::string remainder;                  ///< The frame, with an empty string in place of each.
  std::vector<std::string_view> escaped;  ///< By column, without the quotes; empty for a value that stayed.
};

/// Undoes PostgreSQL's JSON escapes, which stand only for ASCII. Throws Error for any other.
[[nodiscard]] std::string unescape_json(std::string_view escaped);

}  // namespace outbox
