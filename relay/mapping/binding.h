#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "relay/mapping/cloudevents.h"
#include "relay/mapping/roles.h"
#include "relay/mapping/template.h"

namespace outbox {

struct MappingConfig {
  ColumnChoices columns;
  Template exchange{"outbox", "--exchange"};
  std::optional<Template> routing_key;  ///< Without one, it is made of aggregate_type and event_type.
  std::map<std::string, Template> headers;
  std::string content_type;  ///< Of payloads that are not JSON; by their type if empty.
  std::string id_prefix;
  Format format = Format::raw;
  CloudEventsConfig cloudevents;
  /// A role or column name, and a value. Different names must all match; one name may match any of its values.
  std::vector<std::pair<std::string, std::string>> matches;
  bool mark_as_replay = false;
  /// A queue, and the patterns of the routing keys that it is sent. With any, messages bypass their exchange.
  std::vector<std::pair<std::string, std::vector<std::string>>> to_queues;
};

/// The settings, resolved against one layout.
struct Binding {
  /// `columns` stands in for config.columns, which a row may need adapted. Throws Error if the settings do not fit.
  Binding(const Layout& layout, const MappingConfig& config, const ColumnChoices& columns, Roles::Occasion occasion);

  Roles roles;
  Template exchange;
  Template routing_key;
  std::map<std::string, Template> headers;
  std::string content_type;
  std::map<std::size_t, std::vector<std::string>> wanted;  ///< By column.
};

/// Checks the table as it is now against the settings. Throws Error.
[[nodiscard]] MappedColumns map_columns(const Layout& layout, const MappingConfig& config);

}  // namespace outbox
