#pragma once

#include <string>
#include <string_view>

#include "base/event.h"

namespace outbox {

/// A row as the columns `fields` and `kinds` of schemas/parked.sql hold it: two JSON objects.
struct ParkedRow {
  std::string fields;
  std::string kinds;
};

[[nodiscard]] ParkedRow to_parked_row(const Row& row);

/// Every member of `fields` must be a string or null. A field without a kind is text. Throws Error.
[[nodiscard]] Row from_parked_row(const ParkedRow& parked);

}  // namespace outbox
