#include "cli/settings/layers.h"

namespace outbox {
namespace {

/// The value of one setting, looked for without judging anything else.
std::optional<std::string> pick(const Setting& setting, std::span<const std::string> arguments,
                                std::span<const std::string> variables) {
  std::optional<std::string> value;
  const auto take_after = [&](const std::string& text, const std::string& prefix) {
    if (text.starts_with(prefix)) value = text.substr(prefix.size());
  };
  for (const auto& variable : variables) take_after(variable, setting.variable() + "=");
  const auto flag = std::string{"--"}.append(setting.name);
  for (std::size_t index = 0; index < arguments.size(); ++index) {
    take_after(arguments[index], flag + "=");
    if (index > 0 && arguments[index - 1] == flag) value = arguments[index];
  }
  return value;
}

}  // namespace

Settings salvage_settings(std::span<const std::string> arguments, std::span<const std::string> variables) {
  Settings settings;
  const auto file = pick(*find_setting("config"), arguments, variables);
  for (const auto* name : {"on-fatal", "listen", "log-format"}) {
    const auto& setting = *find_setting(name);
    try {
      if (const auto value = pick(setting, arguments, variables)) {
        setting.apply(settings, *value);
      } else if (file) {
        for (const auto& [key, given] : read_config_file(*file, &setting))
          setting.apply(settings, given.values.front());
      }
    } catch (const Error&) {
      continue;  // this may be the very setting that was refused, and the caller reports that
    }
  }
  return settings;
}

}  // namespace outbox
