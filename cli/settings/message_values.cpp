#include "cli/settings/message_values.h"

#include <fmt/core.h>

#include "base/text.h"
#include "cli/settings/values.h"

namespace outbox::values {
namespace {

/// Debezium, Spring and the shell all write ${name}.
void warn_of_dollar(Settings& settings, const Template& text) {
  if (text.fixed() || text.text().find("${") == std::string::npos) return;
  settings.warnings.push_back(
      fmt::format("{} has ${{...}}, and the dollar sign will be sent; a template needs only {{name}}", text.setting()));
}

Template read_template(Settings& settings, const std::string& text, const std::string& setting, Template::Need need) {
  Template parsed{text, setting, need};
  warn_of_dollar(settings, parsed);
  return parsed;
}

template <typename Map>
void assign(Settings& settings, Map& map, typename Map::key_type key, typename Map::mapped_type value,
            const std::string& setting) {
  if (!map.insert_or_assign(std::move(key), std::move(value)).second)
    settings.warnings.push_back(setting + std::string{kGivenTwice});
}

}  // namespace

std::string column_name(const std::string& text) {
  return text.size() > 2 && text.starts_with('"') && text.ends_with('"') ? text.substr(1, text.size() - 2) : text;
}

Template route(Settings& settings, const std::string& text, const std::string& setting) {
  auto parsed = read_template(settings, text, setting, Template::Need::required);
  if (parsed.fixed().value_or("").size() > kLongestAmqpName) refuse(text, "within AMQP's 255 bytes");
  return parsed;
}

void set_ordering_key(Settings& settings, const std::string& text) {
  const auto& key = settings.mapping.templates.ordering_key.emplace(
      read_template(settings, std::string{trim(text)}, "--ordering-key", Template::Need::optional));
  // Someone may mean a column by it.
  if (!key.text().empty() && key.fixed()) {
    settings.warnings.push_back(
        fmt::format("--ordering-key {} is one key for all events; write {{name}} for a column", cite(key.text())));
  }
}

void choose_column(Settings& settings, const std::string& text) {
  const auto [role_name, column] = pair(text, "ROLE=NAME");
  const auto role = find_role(role_name);
  if (!role) refuse(role_name, "a role; the roles are " + list_roles());
  assign(settings, settings.mapping.columns, *role, column_name(column), "--column " + role_name);
}

void add_header(Settings& settings, const std::string& text) {
  const auto [header, value] = pair(text, "NAME=TEMPLATE");
  if (is_reserved_header(header) || header == "aggregate_type" || header == "aggregate_id")
    refuse(header, "free: that header is reserved");
  const auto setting = "--header " + name(header, kLongestAmqpName);
  assign(settings, settings.mapping.templates.headers, header,
         read_template(settings, value, setting, Template::Need::optional), setting);
}

void add_property(Settings& settings, const std::string& text) {
  const auto [property_name, value] = pair(text, "NAME=TEMPLATE, such as correlation_id='{order_id}'");
  const auto property = find_property(replace_all(property_name, "-", "_"));
  if (!property) refuse(property_name, "a property that can be set; those are " + list_properties());
  const auto setting = fmt::format("--property {}", name_of(*property));
  auto parsed = read_template(settings, value, setting, Template::Need::optional);
  if (const auto wanted = wanted_instead(*property, parsed.fixed().value_or(""))) refuse(value, *wanted);
  assign(settings, settings.mapping.templates.properties, *property, std::move(parsed), setting);
}

void set_envelope(Settings& settings, const std::string& text) {
  if (trim(text).empty()) return;
  for (const auto* part : settings.mapping.templates.envelope.emplace(text).templates())
    warn_of_dollar(settings, *part);
}

void set_cloudevents_source(Settings& settings, const std::string& text) {
  auto parsed = read_template(settings, name(text, 200), "--cloudevents-source", Template::Need::required);
  if (const auto literal = parsed.literal_text(); !literal.empty())
    std::ignore = word(literal, kUriPunctuation, "a URI reference");
  settings.mapping.templates.cloudevents_source = std::move(parsed);
}

void set_cloudevents_prefix(Settings& settings, const std::string& text) {
  settings.mapping.cloudevents_prefix = word(text, "-_:.", "a header prefix, such as cloudEvents: or ce-");
  if (!is_reserved_header(text + "id")) return;
  settings.warnings.emplace_back(
      "--cloudevents-prefix starts with outbox_, as the relay's own headers do, and no CloudEvents SDK looks for that; "
      "they expect cloudEvents_, cloudEvents: or ce-");
}

}  // namespace outbox::values
