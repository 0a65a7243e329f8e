#include <fmt/core.h>

#include <CLI/App.hpp>
#include <CLI/Config.hpp>
#include <CLI/Formatter.hpp>

#include "base/text.h"
#include "cli/settings/layers.h"

namespace outbox {
namespace {

constexpr std::string_view kFlagLetters = "-_abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ";

/// Refuses an unknown flag by its name alone. CLI11 would repeat the arguments after it, which may hold a password.
/// Gives the arguments last first, as CLI11 wants them, with --name=VALUE split so that VALUE may be empty.
std::vector<std::string> vetted(std::span<const std::string> arguments) {
  std::vector<std::string> result;
  bool is_value = false;
  bool only_words = false;
  for (const auto& argument : arguments) {
    result.push_back(argument);
    if (std::exchange(is_value, false) || only_words || !argument.starts_with('-')) continue;
    only_words = argument == "--";
    if (only_words || argument == "-h" || argument == "--help" || argument == "--version") continue;
    const auto flag = argument.substr(0, argument.find_first_not_of(kFlagLetters));
    const auto* setting = flag.starts_with("--") ? find_setting(flag.substr(2)) : nullptr;
    if (setting == nullptr || (flag != argument && argument[flag.size()] != '=')) {
      const auto* nearest = nearest_setting(flag.substr(std::min(flag.find_first_not_of('-'), flag.size())));
      throw Error{Fault::config, "unknown flag " + flag.substr(0, flag.starts_with("--") || nearest ? 40 : 2),
                  nearest ? fmt::format("did you mean --{}?", nearest->name) : "see --help"};
    }
    if (setting->form == Setting::Form::flag) continue;
    is_value = flag == argument;
    if (is_value) continue;
    result.back() = flag;
    result.push_back(argument.substr(flag.size() + 1));
  }
  if (is_value) throw Error{Fault::config, result.back() + " needs a value", "see --help"};
  std::ranges::reverse(result);
  return result;
}

}  // namespace

CommandLine read_command_line(std::span<const std::string> arguments) {
  CommandLine command;
  CLI::App parser;
  parser.set_help_flag();
  parser.add_flag("-h,--help", command.help);
  parser.add_flag("--version", command.version);
  const auto* words = parser.add_option("words")->expected(0, -1)->allow_extra_args();
  for (const auto& setting : all_settings()) {
    const auto flag = fmt::format("--{}", setting.name);
    (setting.form == Setting::Form::flag ? parser.add_flag(flag) : parser.add_option(flag))->take_all();
  }
  try {
    parser.parse(vetted(arguments));
  } catch (const CLI::ParseError& error) {
    throw Error{Fault::config, "cannot read the command line (" + error.get_name() + ")", "see --help"};
  }

  command.words = words->results();
  for (const auto& setting : all_settings()) {
    const auto flag = fmt::format("--{}", setting.name);
    auto values = parser.get_option(flag)->results();
    if (values.empty()) continue;
    if (!setting.repeatable()) values = {values.back()};
    command.flags[setting.name] = {flag, std::move(values)};
  }
  return command;
}

}  // namespace outbox
