#include <fmt/core.h>
#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>

#include "base/text.h"
#include "cli/settings/sources.h"

namespace outbox {
namespace {

constexpr std::string_view kVariablePrefix = "OUTBOX_RELAY_";

/// Kubernetes gives every pod variables for each Service of its namespace, and a Service called outbox-relay or
/// outbox-relay-metrics gives them our prefix. Only their exact forms pass, so that a mistyped setting does not.
bool is_service_link(const std::string& name, std::string_view value) {
  // Only the value tells this form from a guess such as OUTBOX_RELAY_AMQP_PORT=5672.
  if (name.ends_with("_PORT") &&
      (value.starts_with("tcp://") || value.starts_with("udp://") || value.starts_with("sctp://")))
    return true;
  return fnmatch("*_@(SERVICE_HOST|SERVICE_PORT?(_*)|PORT_+([0-9])_@(TCP|UDP|SCTP)?(_PROTO|_PORT|_ADDR))", name.c_str(),
                 FNM_EXTMATCH) == 0;
}

/// Items are separated by commas or line ends. A comma stays in its item unless what follows starts another.
std::vector<std::string> split_items(std::string_view text, Setting::Form form) {
  std::vector<std::string> items;
  for (const auto line : split(text, '\n')) {
    bool first = true;
    for (const auto part : split(line, ',')) {
      const bool starts_item = form == Setting::Form::words ||
                               part.find(form == Setting::Form::urls ? "://" : "=") != std::string_view::npos;
      if (std::exchange(first, false) || starts_item) {
        items.emplace_back(part);
      } else {
        items.back().append(",").append(part);
      }
    }
  }
  std::erase_if(items, [](const std::string& item) { return trim(item).empty(); });
  return items;
}

/// The same for names, whose quotes may hold either. Empty text is one item, since it means "none".
std::vector<std::string> split_names(std::string_view text) {
  std::vector<std::string> names{""};
  bool in_quotes = false;
  for (const char letter : text) {
    if (letter == '"') in_quotes = !in_quotes;
    if (!in_quotes && (letter == ',' || letter == '\n')) {
      names.emplace_back();
    } else {
      names.back() += letter;
    }
  }
  if (names.size() > 1) std::erase_if(names, [](const std::string& name) { return trim(name).empty(); });
  return names;
}

bool is_quoted(std::string_view text, char quote) {
  text = trim(text);
  return text.size() >= 2 && text.front() == quote && text.find(quote, 1) == text.size() - 1;
}

/// A shell and Compose remove the quotes from a file's NAME="value", and `docker --env-file` does not. They are kept,
/// since they may be meant. In the names of tables and columns, double quotes are SQL's own.
bool has_stray_quotes(const Setting& setting, std::string_view whole, std::span<const std::string> items) {
  const bool is_sql = setting.name == "table" || setting.name == "order-by" || setting.name == "where";
  if (is_quoted(whole, '\'') || (!is_sql && is_quoted(whole, '"'))) return true;
  return setting.form == Setting::Form::pairs && std::ranges::any_of(items, [&](std::string_view item) {
           const auto value = item.substr(item.find('=') + 1);
           return is_quoted(value, '\'') || (setting.name != "column" && is_quoted(value, '"'));
         });
}

Given read_variable(const Setting& setting, const std::string& name, std::string_view value) {
  Given given{name, {std::string{value}}};
  if (setting.repeatable())
    given.values = setting.form == Setting::Form::names ? split_names(value) : split_items(value, setting.form);
  if (has_stray_quotes(setting, value, given.values)) {
    given.warning = name +
                    " has quotes, which count as part of its value; `docker --env-file` does not remove them, so "
                    "write the value without";
  }
  return given;
}

}  // namespace

std::map<std::string, std::string> variables_without_service_links(std::string_view prefix) {
  std::map<std::string, std::string> variables;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    const std::string name{variable.substr(0, variable.find('='))};
    const auto value = variable.substr(std::min(name.size() + 1, variable.size()));
    if (name.starts_with(prefix) && !is_service_link(name, value)) variables.emplace(name, value);
  }
  return variables;
}

Layer read_environment(std::span<const std::string> variables) {
  Layer layer;
  for (const std::string_view variable : variables) {
    const auto equals = variable.find('=');
    if (!variable.starts_with(kVariablePrefix) || equals == std::string_view::npos) continue;
    const std::string name{variable.substr(0, equals)};
    auto value = variable.substr(equals + 1);
    // An env file from Windows, or a secret that was saved with its line end, leaves that in the value.
    value = value.substr(0, value.find_last_not_of("\r\n") + 1);

    const auto* setting = nearest_setting(name.substr(kVariablePrefix.size()));
    if (setting != nullptr && setting->variable() == name) {
      layer.given[setting->name] = read_variable(*setting, name, value);
    } else if (!is_service_link(name, value)) {
      layer.refusal.note({Fault::config, "unknown variable " + name,
                          setting != nullptr ? fmt::format("did you mean {}?", setting->variable())
                                             : "`outbox-relay run --help` lists the settings"});
    }
  }
  return layer;
}

}  // namespace outbox
