// Rows and events for unit tests.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/event.h"

namespace outbox {

struct Cell {
  std::string name;
  std::optional<std::string> value;
  ColumnKind kind = ColumnKind::text;
};

inline Transaction transaction_at(std::uint64_t lsn) { return {Lsn{lsn}, Timestamp{1'700'000'000s}, 7}; }

inline Event event_of(const std::vector<Cell>& cells, std::uint64_t lsn = 0x100, std::uint64_t ordinal = 0) {
  Layout layout;
  Row row;
  for (const auto& cell : cells) {
    layout.push_back({cell.name, cell.kind});
    row.values.push_back(cell.value);
  }
  row.layout = std::make_shared<const Layout>(std::move(layout));
  return {std::move(row), transaction_at(lsn), ordinal};
}

/// What `action` throws as a `Failure`, or a text that no expectation matches.
template <typename Failure = Error>
std::string failure_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const Failure& failure) {
    return failure.what();
  }
  return "(nothing was thrown)";
}

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;

}  // namespace outbox
