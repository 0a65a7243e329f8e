#pragma once

#include <string>
#include <string_view>

#include "base/event.h"

namespace outbox {

/// A row as the columns `fields` and `kinds` of outbox_relay.parked hold it: two JSON objects.
struct ParkedRow {
  std::string fields;
  std::string kinds;
};

/// Of a row over kLargestCopiedRow, the large values are left out. Their fields then say where they came from.
[[nodiscard]] ParkedRow to_parked_row(const Event& event);

/// A member of `fields` that is neither a string nor null is taken as its JSON. A field without a kind is text. Throws
/// Error. A value that was left out reads as NULL, and the index of its column is added to `references`.
/// It sets what to_parked_row() has read of an event.
void from_parked_row(const ParkedRow& parked, Event& event, std::vector<std::size_t>& references);

}  // namespace outbox
