#pragma once

#include <memory>
#include <string>

#include "base/text.h"
#include "cdc/decode/types.h"
#include "cdc/pg/connection.h"

// Reading rows from an outbox table itself.
namespace outbox {

[[nodiscard]] inline std::string select_list(const Layout& layout) {
  std::vector<std::string> columns;
  columns.reserve(layout.size());
  for (const auto& column : layout) columns.push_back(quote_name(column.name));
  return join(columns, ", ");
}

/// From a result that starts with those columns.
[[nodiscard]] inline Row row_in(const Result& result, const std::shared_ptr<const Layout>& layout, TableNumber table) {
  Row row{.layout = layout, .table = table};
  for (int index = 0; const auto& column : *layout) {
    const auto text = result.value(index++);
    row.values.push_back(text ? std::optional{to_row_value(column.kind, *text)} : std::nullopt);
  }
  return row;
}

}  // namespace outbox
