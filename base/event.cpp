#include "base/event.h"

#include "base/text.h"

namespace outbox {

std::optional<std::string> text_of(const Row& row, std::optional<std::size_t> column) {
  if (!column) return std::nullopt;
  const auto& value = row.values[*column];
  if (value && (*row.layout)[*column].kind == ColumnKind::bytes) return "\\x" + to_hex(*value);
  return value;
}

}  // namespace outbox
