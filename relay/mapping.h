#pragma once

#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/event.h"
#include "base/message.h"
#include "relay/roles.h"
#include "relay/template.h"

namespace outbox {

struct MappingConfig {
  ColumnChoices columns;
  Template exchange{"outbox", "--exchange"};
  std::optional<Template> routing_key;  ///< Without one, it is made of aggregate_type and event_type.
  /// A role or column name, and a value. Different names must all match; one name may match any of its values.
  std::vector<std::pair<std::string, std::string>> matches;
  bool mark_as_replay = false;
};

/// Checks the table as it is now against the settings. Throws Error.
[[nodiscard]] MappedColumns map_columns(const Layout& layout, const MappingConfig& config);

/// Whether a header could steer routing or pass for one that the relay or the broker sets.
[[nodiscard]] bool is_reserved_header(std::string_view name);

/// From row to message. Each row is read by the columns that it had, so the table may change under a backlog.
class Mapping {
 public:
  explicit Mapping(MappingConfig config);
  ~Mapping();
  Mapping(const Mapping&) = delete;
  Mapping& operator=(const Mapping&) = delete;

  /// The same event always gives the same message. Throws InvalidEvent.
  [[nodiscard]] Message message(const Event& event);

  /// These also work on an invalid event.
  [[nodiscard]] std::string message_id(const Event& event);
  [[nodiscard]] std::string row_id(const Event& event);  ///< Empty if it has none.
  [[nodiscard]] std::size_t ordering_key(const Event& event);
  [[nodiscard]] bool matches(const Event& event);

  struct Binding;

 private:
  /// Null if rows of this layout cannot be mapped; failure_ then says why.
  const Binding* bind(const Event& event);

  MappingConfig config_;
  std::shared_ptr<const Layout> layout_;
  std::unique_ptr<Binding> binding_;
  std::string failure_;
};

}  // namespace outbox
