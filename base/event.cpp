#include "base/event.h"

#include "base/text.h"

namespace outbox {

std::optional<std::string> text_of(const Row& row, std::optional<std::size_t> column) {
  if (!column) return std::nullopt;
  const auto& value = row.values[*column];
  if (value && (*row.layout)[*column].kind == ColumnKind::bytes) return "\\x" + to_hex(*value);
  return value;
}

OutboxTables with_first_layouts(OutboxTables now, const OutboxTables& before) {
  for (auto& [number, table] : now) {
    if (const auto known = before.find(number); known != before.end() && !known->second.accepted.empty())
      table.accepted = known->second.accepted;
  }
  return now;
}

}  // namespace outbox
