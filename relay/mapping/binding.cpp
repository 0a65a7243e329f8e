#include "relay/mapping/binding.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "relay/mapping/likely_mistakes.h"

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

/// Empty for any.
std::vector<ColumnKind> kinds_for(Role role, const MappingConfig& config) {
  using enum ColumnKind;
  if (role == Role::created_at || role == Role::available_at) return {timestamp, text};
  if (role == Role::headers) return {json, text};
  if (role == Role::payload) return {json, text, bytes};
  if (role == Role::dispatched_at && config.skip_dispatched) return {timestamp, boolean};
  return {};
}

/// Only for the table at start. For a row, these would each make every event invalid.
void require_usable(const Layout& layout, const Roles& roles, const MappingConfig& config) {
  const auto require = [&](Role role, const char* values, const char* otherwise) {
    if (!roles[role] || std::ranges::count(kinds_for(role, config), layout[*roles[role]].kind) > 0) return;
    throw Error{Fault::config,
                fmt::format("column {} would be the {}, but holds no {}", cite(layout[*roles[role]].name),
                            name_of(role), values),
                fmt::format("choose another with --column {}=NAME{}", name_of(role), otherwise)};
  };
  require(Role::created_at, "times", ", or use the commit time with --column created_at=");
  require(Role::available_at, "times", ", or none with --column available_at=");
  require(Role::headers, "JSON", ", or none with --column headers=");
  require(Role::payload, "JSON, text or bytes", "; a large object is not in the WAL that a slot gives");
  const auto named = [&](const char* name) { return find_column(layout, name); };
  // The application has chosen a key for each event, and the default would send them elsewhere without a word.
  if (const auto own_key = named("routing_key") ? named("routing_key") : named("routingkey");
      own_key && !config.templates.routing_key) {
    throw Error{Fault::config, fmt::format("column {} would be ignored", cite(layout[*own_key].name)),
                fmt::format("give another template, or route by it with --routing-key '{{{}}}'{}",
                            layout[*own_key].name, named("exchange") ? " --exchange '{exchange}'" : "")};
  }
  const auto type = config.templates.properties.find(Property::type);
  if (config.format != Format::raw &&
      (type == config.templates.properties.end() ? !roles[Role::event_type] : type->second.text().empty())) {
    throw Error{Fault::config, "a CloudEvent needs a type, and no column is the event_type or --property type is empty",
                "name one with --column event_type=NAME, or give --property type=TEMPLATE"};
  }
  if (!config.skip_dispatched) return;
  require(Role::dispatched_at, "times or booleans", ", or leave out --skip-dispatched");
  if (!roles[Role::dispatched_at]) {
    throw Error{Fault::config, "--skip-dispatched needs a column in the role dispatched_at",
                "name it with --column dispatched_at=NAME"};
  }
}

/// Also those that have no role, since the relay need not be the one that updates them.
std::vector<std::string> sent_flags_of(const Layout& layout, const Roles& roles) {
  std::vector<std::string> flags;
  for (std::size_t index = 0; const auto& column : layout) {
    const auto name = comparable(column.name);
    if (roles[Role::dispatched_at] == index++ || is_name_for(Role::dispatched_at, name) || name.ends_with("status") ||
        name.ends_with("state") || name.starts_with("sent") || name.starts_with("delivered") ||
        name.starts_with("complet") || column.kind == ColumnKind::boolean)
      flags.push_back(column.name);
  }
  return flags;
}

}  // namespace

std::vector<const Template*> MessageTemplates::all() const {
  auto all = envelope ? envelope->templates() : std::vector<const Template*>{};
  all.push_back(&exchange);
  if (routing_key) all.push_back(&*routing_key);
  if (ordering_key) all.push_back(&*ordering_key);
  if (cloudevents_source) all.push_back(&*cloudevents_source);
  if (url) all.push_back(&*url);
  for (const auto& header : request_headers) all.push_back(&header.second);
  for (const auto& header : headers) all.push_back(&header.second);
  for (const auto& property : properties) all.push_back(&property.second);
  return all;
}

RoleSet MappingConfig::unused_roles() const {
  RoleSet unused;
  if (!marks_rows && !skip_dispatched) unused.insert(Role::dispatched_at);
  if (is_for_log) unused.insert(Role::available_at);
  if (templates.routing_key && templates.properties.contains(Property::type)) unused.insert(Role::event_type);
  std::erase_if(unused, [&](Role role) {
    return std::ranges::any_of(templates.all(), [&](const Template* text) { return text->names(role); }) ||
           std::ranges::any_of(matches, [&](const auto& match) { return match.first == name_of(role); });
  });
  return unused;
}

Binding::Binding(const Layout& layout, const MappingConfig& config, const ColumnChoices& columns,
                 Roles::Occasion occasion, const OutboxTable* table)
    : roles(layout, columns, config.unused_roles(), occasion),
      templates(config.templates),
      content_type(content_type_of(layout[*roles[Role::payload]].kind, config)) {
  const Scope scope{layout, roles, table};
  const auto bind = [&](auto& text) { text = text.bound_to(scope); };
  if (!templates.routing_key) templates.routing_key = default_routing_key(roles);
  if (config.format == Format::raw) templates.cloudevents_source.reset();
  bind(templates.exchange);
  bind(*templates.routing_key);
  if (templates.ordering_key) bind(*templates.ordering_key);
  for (auto& header : templates.headers) bind(header.second);
  for (auto& property : templates.properties) bind(property.second);
  if (templates.envelope) bind(*templates.envelope);
  if (templates.cloudevents_source) bind(*templates.cloudevents_source);
  if (templates.url) bind(*templates.url);
  for (auto& header : templates.request_headers) bind(header.second);
  for (const auto& [name, value] : config.matches) {
    if ((name != "schema" && name != "table") || scope.column(name)) {
      wanted[scope.required_column(name, "--match")].push_back(value);
    } else if (const auto own = scope.constant(name);
               !own || std::ranges::count(config.matches, std::pair{name, *own}) == 0) {
      is_wanted = false;
    }
  }
}

ColumnRules column_rules(const MappingConfig& config) {
  ColumnRules rules;
  const auto unused = config.unused_roles();
  for (std::size_t index = 0; index < kRoleCount; ++index) {
    const auto role = static_cast<Role>(index);
    const auto usual = names_for(role);
    auto& rule = rules[std::string{name_of(role)}] = {{usual.begin(), usual.end()}, kinds_for(role, config)};
    rule.is_required = role == Role::payload || (role == Role::dispatched_at && config.skip_dispatched);
    if (const auto chosen = config.columns.find(role); chosen != config.columns.end()) {
      rule.names = {comparable(chosen->second)};
      rule.is_required = !chosen->second.empty();
    }
    if (unused.contains(role)) rule.kinds.clear();
  }
  return rules;
}

bool looks_like_outbox(const Layout& layout) {
  return std::ranges::all_of(std::array{Role::payload, Role::event_type}, [&](Role role) {
    return std::ranges::any_of(layout, [&](const Column& column) { return is_name_for(role, column.name); });
  });
}

MappedColumns map_columns(const OutboxTable& table, const MappingConfig& config) {
  const auto& layout = table.accepted;
  const Binding binding{layout, config, config.columns, Roles::Occasion::start, &table};
  require_usable(layout, binding.roles, config);
  const auto name = [&](Role role) { return binding.roles[role] ? layout[*binding.roles[role]].name : ""; };
  MappedColumns mapped{name(Role::id), name(Role::payload), name(Role::created_at), name(Role::dispatched_at),
                       name(Role::headers)};

  std::vector<std::string> pairs;
  for (std::size_t index = 0; index < kRoleCount; ++index) {
    const auto role = static_cast<Role>(index);
    if (!binding.roles[role]) continue;
    pairs.push_back(fmt::format("{}={}", name_of(role), name(role)));
    // A publication need not send a column that is only written, or that is not heeded.
    const bool is_read =
        role == Role::dispatched_at ? config.skip_dispatched : role != Role::available_at || !config.is_for_log;
    if (is_read) mapped.used.push_back(name(role));
  }
  for (const auto* text : binding.templates.all()) {
    for (const auto column : text->columns()) mapped.used.push_back(layout[column].name);
  }
  mapped.description = join(pairs, ", ");
  if (config.is_for_broker) mapped.description += "; routing key " + cite(binding.templates.routing_key->text());
  mapped.has_id_prefix = !config.id_prefix.empty();
  mapped.skips_dispatched = config.skip_dispatched;
  mapped.has_due_times = binding.roles[Role::available_at] && !config.is_for_log;
  mapped.sent_flags = sent_flags_of(layout, binding.roles);
  for (const auto& [column, values] : binding.wanted) mapped.wanted[layout[column].name] = values;
  mapped.warnings = likely_mistakes(layout, config, binding, mapped.used);
  return mapped;
}

}  // namespace outbox
