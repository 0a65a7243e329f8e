#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "cli/settings/settings.h"

namespace outbox {

struct Given {
  std::string origin;  ///< The setting as the user spelled it, and where.
  std::vector<std::string> values;
};

/// What one place says, by the name of the setting.
using Layer = std::map<std::string_view, Given>;

struct CommandLine {
  std::vector<std::string> words;  ///< The verb and its operands.
  Layer flags;
  bool help = false;
  bool version = false;
};

// All of these throw an Error that names what is wrong, and repeats no value that could be a secret.
[[nodiscard]] CommandLine read_command_line(std::span<const std::string> arguments);
[[nodiscard]] Layer read_environment(std::span<const std::string> variables);
/// With `only`, every other key is passed over.
[[nodiscard]] Layer read_config_file(const std::string& path, const Setting* only = nullptr);

/// A flag beats the environment, which beats the file. A repeatable setting is replaced whole, not added to.
[[nodiscard]] Settings resolve_settings(const CommandLine& command, const Layer& environment);

/// For when the settings as a whole are refused: those few that say how to fail, as far as they can be read.
[[nodiscard]] Settings salvage_settings(std::span<const std::string> arguments, std::span<const std::string> variables);

[[nodiscard]] const Setting* find_setting(std::string_view name);
/// The setting whose name is within a slip of the finger of `name`, if any.
[[nodiscard]] const Setting* nearest_setting(std::string_view name);

}  // namespace outbox
