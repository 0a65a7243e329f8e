// An argument library would stop at the first mistake, and repeat the arguments after it, which may hold a password.
#include <fmt/core.h>

#include <algorithm>

#include "cli/settings/sources.h"
#include "cli/settings/values.h"

namespace outbox {
namespace {

constexpr std::string_view kFlagLetters = "-_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// Names the flag alone, and of one like -psecret only its letter.
Error unknown_flag(const std::string& flag) {
  const auto* nearest = nearest_setting(flag.substr(std::min(flag.find_first_not_of('-'), flag.size())));
  return {Fault::config, "unknown flag " + flag.substr(0, flag.starts_with("--") || nearest != nullptr ? 40 : 2),
          nearest != nullptr ? fmt::format("did you mean --{}?", nearest->name) : "see --help"};
}

class ArgumentReader {
 public:
  explicit ArgumentReader(std::span<const std::string> arguments) : rest_(arguments) {}

  CommandLine read() && {
    while (!rest_.empty()) {
      const auto& argument = take();
      if (argument == "--") break;
      if (argument == "-h" || argument == "--help") {
        command_.help = true;
      } else if (argument == "--version") {
        command_.version = true;
      } else if (argument.starts_with('-')) {
        read_flag(argument);
      } else {
        command_.words.push_back(argument);
      }
    }
    command_.words.insert(command_.words.end(), rest_.begin(), rest_.end());
    return std::move(command_);
  }

 private:
  const std::string& take() { return std::exchange(rest_, rest_.subspan(1)).front(); }

  void read_flag(const std::string& argument) {
    const auto flag = argument.substr(0, argument.find_first_not_of(kFlagLetters));
    const bool stands_alone = flag == argument;
    const auto* setting = flag.starts_with("--") ? find_setting(flag.substr(2)) : nullptr;
    if (setting == nullptr || (!stands_alone && argument[flag.size()] != '=')) {
      command_.flags.refusal.note(unknown_flag(flag));
      if (stands_alone && command_.words.empty() && !rest_.empty() && !rest_.front().starts_with('-'))
        command_.doubtful_words.push_back(take());
      return;
    }

    auto value = stands_alone ? "" : argument.substr(flag.size() + 1);
    if (setting->form == Setting::Form::flag) {
      if (value.empty()) value = "true";
    } else if (stands_alone) {
      if (rest_.empty()) return command_.flags.refusal.note({Fault::config, flag + " needs a value", "see --help"});
      value = take();  // even if it starts with a dash
    }
    auto& given = command_.flags.given[setting->name];
    given.origin = flag;
    if (!setting->repeatable() && !given.values.empty()) {
      given.warning = flag + std::string{values::kGivenTwice};
      given.values.clear();
    }
    given.values.push_back(std::move(value));
  }

  std::span<const std::string> rest_;
  CommandLine command_;
};

}  // namespace

CommandLine read_command_line(std::span<const std::string> arguments) { return ArgumentReader{arguments}.read(); }

}  // namespace outbox
