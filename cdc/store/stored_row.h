#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/event.h"
#include "cdc/pg/connection.h"

// How an event is written to the table of events that are set aside, and read back.
namespace outbox {

[[nodiscard]] std::string name_of(SetAsideKind kind);
[[nodiscard]] std::optional<SetAsideKind> kind_named(std::string_view name);

/// A row as the columns `fields` and `kinds` hold it: two JSON objects, each on one line.
struct StoredRow {
  std::string fields;
  std::string kinds;
};

/// Of a row over kLargestCopiedRow, the large values are left out. Their fields then say where they came from.
[[nodiscard]] StoredRow to_stored_row(const Event& event);

/// The columns of outbox_relay.set_aside that ref_in() reads.
inline constexpr std::string_view kRefColumns = "entry, kind, unwanted, route, ordering_key, bytes";
[[nodiscard]] SetAsideRef ref_in(const Result& result, int row = 0);

/// Puts events together from rows that each have one field, since parsing a large one as JSON would take several times
/// its size. An operator may have edited the entry, so nothing about it is taken on trust.
class StoredEventReader {
 public:
  /// `entries` selects all the columns of outbox_relay.set_aside. The `further` ones start with a comma.
  [[nodiscard]] static std::string sql(std::string_view entries, std::string_view further = "");

  /// Gives an event at its last row. Throws Error.
  [[nodiscard]] std::optional<Event> take(const Result& result, int row = 0);

  /// That is done with these two. The second sets what to_stored_row() has read of an event, and throws Error. A field
  /// without a kind is text.
  void add_field(std::string_view name, std::optional<std::string_view> value);
  void decode(std::string_view kinds_text, Event& event);

  /// The columns of the last event whose values were left out, and so read as NULL.
  [[nodiscard]] const std::vector<std::size_t>& references() const { return references_; }

 private:
  Layout names_;
  std::vector<std::optional<std::string>> values_;
  std::vector<std::size_t> references_;
  std::shared_ptr<const Layout> last_layout_;  ///< Thousands may be in memory at once, and most have the same columns.
};

}  // namespace outbox
