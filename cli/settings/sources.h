#pragma once

#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "base/suggestion.h"
#include "cli/settings/table.h"

// The three places that settings come from. Nothing here throws. A reader notes the first thing that is wrong and reads
// on, because --on-fatal, --listen and --log-format say how to fail, and so must work beside a mistake.
namespace outbox {

/// The first mistake that was found, if any. Its text repeats no value that could be a secret.
struct Refusal {
  std::optional<Error> error;

  void note(const Error& mistake) {
    if (!error) error = mistake;
  }
  void note(const Refusal& other) {
    if (other.error) note(*other.error);
  }

  /// Runs `action`, and notes the Error that it throws.
  template <typename Action>
  void attempt(const Action& action) {
    try {
      action();
    } catch (const Error& mistake) {
      note(mistake);
    }
  }
};

struct Given {
  std::string origin;  ///< The setting as the user spelled it, and where.
  std::vector<std::string> values;
  std::string warning;  ///< About the way in which it was given.
};

/// What one place says.
struct Layer {
  std::map<std::string_view, Given> given;  ///< By the name of the setting.
  std::vector<std::map<std::string_view, Given>>
      sections;  ///< Only a file has [[outbox]] sections. Each has one table.
  Refusal refusal;
};

struct CommandLine {
  std::vector<std::string> words;  ///< The verb and its operands.
  /// Those that follow an unknown flag and come before all others. Each may be the flag's value, or the verb.
  std::vector<std::string> doubtful_words;
  Layer flags;
  bool help = false;
  bool version = false;
};

[[nodiscard]] CommandLine read_command_line(std::span<const std::string> arguments);
[[nodiscard]] Layer read_environment(std::span<const std::string> variables);
[[nodiscard]] Layer read_config_file(const std::string& path);

/// The process's variables whose names start with `prefix`, apart from those that Kubernetes sets for a Service.
[[nodiscard]] std::map<std::string, std::string> variables_without_service_links(std::string_view prefix);

/// The flags that a suggested command has to repeat: those that decide or narrow what it does, with a stand-in for any
/// value that may hold a secret.
[[nodiscard]] std::vector<GivenFlag> flags_to_repeat(const CommandLine& command);

struct Resolved {
  Settings settings;  ///< After a refusal, those that could be read.
  Refusal refusal;
};

/// A flag beats the environment, which beats the file. A repeatable setting is replaced whole, not added to.
[[nodiscard]] Resolved resolve_settings(const CommandLine& command, const Layer& environment);

}  // namespace outbox
