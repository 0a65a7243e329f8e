#include "cli/settings/layers.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "base/text.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : from) {
    auto diagonal = row[0]++;
    for (std::size_t i = 1; i < row.size(); ++i) {
      diagonal =
          std::exchange(row[i], std::min({row[i] + 1, row[i - 1] + 1, diagonal + (letter == to[i - 1] ? 0 : 1)}));
    }
  }
  return row.back();
}

/// Items are separated by commas or line ends. A comma stays in its item unless what follows starts another.
std::vector<std::string> split_items(std::string_view text, Setting::Form form) {
  std::vector<std::string> items;
  for (const auto line : split(text, '\n')) {
    bool first = true;
    for (const auto part : split(line, ',')) {
      const bool starts_item = part.find(form == Setting::Form::urls ? "://" : "=") != std::string_view::npos;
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

void apply(const Setting& setting, const Given& given, Settings& settings) {
  try {
    for (const auto& value : given.values) {
      if (value.find('\0') != std::string::npos || !is_utf8(value))
        throw Error{Fault::config, "the value is not UTF-8 text"};
      setting.apply(settings, value);
    }
  } catch (const Error& error) {
    throw Error{Fault::config, fmt::format("{}: {}", given.origin, error.cause()), error.remedy()};
  }
}

}  // namespace

const Setting* find_setting(std::string_view name) {
  const auto found = std::ranges::find(all_settings(), name, &Setting::name);
  return found == all_settings().end() ? nullptr : &*found;
}

const Setting* nearest_setting(std::string_view name) {
  const auto typed = replace_all(lowercase(name.substr(0, 64)), "_", "-");
  const auto distance = [&](const Setting& setting) { return edit_distance(typed, setting.name); };
  const auto& nearest = *std::ranges::min_element(all_settings(), {}, distance);
  return distance(nearest) <= 2 ? &nearest : nullptr;
}

Layer read_environment(std::span<const std::string> variables) {
  constexpr std::string_view kPrefix = "OUTBOX_RELAY_";
  Layer layer;
  for (const std::string_view variable : variables) {
    const auto equals = variable.find('=');
    if (!variable.starts_with(kPrefix) || equals == std::string_view::npos) continue;
    const auto name = variable.substr(0, equals);
    auto value = variable.substr(equals + 1);
    value =
        value.substr(0, value.find_last_not_of("\r\n") + 1);  // from an env file or a secret saved with its line end
    const auto key = name.substr(kPrefix.size());
    // Kubernetes sets these for a Service that is named outbox-relay, or starts so.
    if (key.find("SERVICE_") != std::string_view::npos || key.find("PORT_") != std::string_view::npos ||
        key.ends_with("PORT")) {
      continue;
    }
    const auto* setting = nearest_setting(key);
    if (setting == nullptr || setting->variable() != name) {
      throw Error{Fault::config, fmt::format("unknown variable {}", name),
                  setting ? fmt::format("did you mean {}?", setting->variable())
                          : "`outbox-relay run --help` lists the settings"};
    }
    layer[setting->name] = {
        std::string{name}, setting->repeatable() ? split_items(value, setting->form) : std::vector{std::string{value}}};
  }
  return layer;
}

Settings resolve_settings(const CommandLine& command, const Layer& environment) {
  auto given = command.flags;
  given.insert(environment.begin(), environment.end());
  if (const auto file = given.find("config"); file != given.end() && !file->second.values.back().empty()) {
    given.merge(read_config_file(file->second.values.back()));
  }
  Settings settings;
  settings.operands.assign(command.words.begin() + 1, command.words.end());
  // The environment and the file serve every verb, so what they hold for another verb is checked and set aside.
  Settings for_other_verbs;
  for (const auto& setting : all_settings()) {
    const auto found = given.find(setting.name);
    if (found == given.end()) continue;
    const bool applies = setting.belongs_to(command.words.front());
    if (!applies && command.flags.contains(setting.name)) {
      throw Error{Fault::config, fmt::format("{} takes no --{}", command.words.front(), setting.name),
                  fmt::format("that flag is for {}", replace_all(setting.verbs, " ", ", "))};
    }
    apply(setting, found->second, applies ? settings : for_other_verbs);
  }
  complete(settings);
  return settings;
}

}  // namespace outbox
