#include "relay/mapping/binding.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace outbox {
namespace {

Template default_routing_key(const Roles& roles) {
  std::vector<std::string> parts;
  for (const auto role : {Role::aggregate_type, Role::event_type}) {
    if (roles[role]) parts.push_back(fmt::format("{{{}}}", name_of(role)));
  }
  return {join(parts, "."), "--routing-key"};
}

std::string content_type_of(ColumnKind payload, const MappingConfig& config) {
  if (payload == ColumnKind::json) return "application/json";
  if (!config.content_type.empty()) return config.content_type;
  return payload == ColumnKind::bytes ? "application/octet-stream" : "text/plain";
}

/// Only for the table at start. For a row, these would each make every event invalid.
void require_usable(const Layout& layout, const Roles& roles, const MappingConfig& config) {
  using enum ColumnKind;
  const auto require = [&](Role role, std::initializer_list<ColumnKind> kinds, const char* values,
                           const char* otherwise) {
    if (!roles[role] || std::ranges::count(kinds, layout[*roles[role]].kind) > 0) return;
    throw Error{Fault::config,
                fmt::format("column {} would be the {}, but holds no {}", cite(layout[*roles[role]].name),
                            name_of(role), values),
                fmt::format("choose another with --column {}=NAME{}", name_of(role), otherwise)};
  };
  require(Role::created_at, {timestamp, text}, "times", ", or use the commit time with --column created_at=");
  require(Role::headers, {json, text}, "JSON", ", or none with --column headers=");
  require(Role::payload, {json, text, bytes}, "JSON, text or bytes", "; a large object is not in the stream");
  const auto named = [&](const char* name) { return find_column(layout, name); };
  // The application has chosen a key for each event, and the default would send them elsewhere without a word.
  if (const auto own_key = named("routing_key") ? named("routing_key") : named("routingkey");
      own_key && !config.routing_key) {
    throw Error{Fault::config, fmt::format("column {} would be ignored", cite(layout[*own_key].name)),
                fmt::format("give another template, or route by it with --routing-key '{{{}}}'{}",
                            layout[*own_key].name, named("exchange") ? " --exchange '{exchange}'" : "")};
  }
  if (config.format != Format::raw && !roles[Role::event_type]) {
    throw Error{Fault::config, "a CloudEvent needs a type, and no column is the event_type",
                "name one with --column event_type=NAME"};
  }
}

}  // namespace

Binding::Binding(const Layout& layout, const MappingConfig& config, const ColumnChoices& columns,
                 Roles::Occasion occasion)
    : roles(layout, columns, occasion),
      exchange(config.exchange.bound_to(layout, roles)),
      routing_key(config.routing_key.value_or(default_routing_key(roles)).bound_to(layout, roles)),
      content_type(content_type_of(layout[*roles[Role::payload]].kind, config)) {
  for (const auto& [name, value] : config.headers) headers.emplace(name, value.bound_to(layout, roles));
  for (const auto& [name, value] : config.matches)
    wanted[column_named(layout, roles, name, "--match")].push_back(value);
}

MappedColumns map_columns(const Layout& layout, const MappingConfig& config) {
  const Binding binding{layout, config, config.columns, Roles::Occasion::start};
  require_usable(layout, binding.roles, config);
  const auto name = [&](Role role) { return binding.roles[role] ? layout[*binding.roles[role]].name : ""; };
  MappedColumns mapped{name(Role::id), name(Role::payload), name(Role::created_at), name(Role::dispatched_at)};

  std::vector<std::string> pairs;
  for (std::size_t index = 0; index < kRoleCount; ++index) {
    const auto role = static_cast<Role>(index);
    if (!binding.roles[role]) continue;
    pairs.push_back(fmt::format("{}={}", name_of(role), name(role)));
    // That column is only written, so a publication need not send it.
    if (role != Role::dispatched_at) mapped.used.push_back(name(role));
  }
  const auto use = [&](const Template& text) {
    for (const auto column : text.columns()) mapped.used.push_back(layout[column].name);
  };
  use(binding.exchange);
  use(binding.routing_key);
  for (const auto& header : binding.headers) use(header.second);
  mapped.description = fmt::format("{}; routing key {}", join(pairs, ", "), cite(binding.routing_key.text()));
  mapped.has_id_prefix = !config.id_prefix.empty();
  return mapped;
}

}  // namespace outbox
