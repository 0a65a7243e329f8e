#include "cli/settings/sources.h"

#include <fmt/core.h>

#include "base/text.h"

namespace outbox {
namespace {

void apply(const Setting& setting, const Given& given, Settings& settings) {
  try {
    for (const auto& value : given.values) {
      // A NUL would cut the value short in libpq, and other bytes would break JSON output.
      if (value.find('\0') != std::string::npos || !is_utf8(value))
        throw Error{Fault::config, "the value is not UTF-8 text"};
      setting.apply(settings, value);
    }
  } catch (const Error& error) {
    throw Error{Fault::config, fmt::format("{}: {}", given.origin, error.cause()), error.remedy()};
  }
}

}  // namespace

Resolved resolve_settings(const CommandLine& command, const Layer& environment) {
  Resolved resolved;
  auto& settings = resolved.settings;
  auto& refusal = resolved.refusal;
  std::map<std::string_view, Given> given;
  const auto add_below = [&](const Layer& layer) {
    given.insert(layer.given.begin(), layer.given.end());  // keeps what a higher layer has said
    refusal.note(layer.refusal);
  };
  add_below(command.flags);
  add_below(environment);
  if (const auto file = given.find("config"); file != given.end() && !file->second.values.back().empty())
    add_below(read_config_file(file->second.values.back()));

  const auto verb = command.words.empty() ? "" : command.words.front();
  if (!command.words.empty()) settings.operands.assign(command.words.begin() + 1, command.words.end());
  // The environment and the file serve every verb, so what they hold for another verb is checked and set aside.
  Settings for_other_verbs;
  for (const auto& setting : all_settings()) {
    const auto found = given.find(setting.name);
    if (found == given.end()) continue;
    const bool applies = setting.belongs_to(verb);
    if (!applies && command.flags.given.contains(setting.name)) {
      refusal.note({Fault::config, fmt::format("{} takes no --{}", verb, setting.name),
                    fmt::format("that flag is for {}", replace_all(setting.verbs, " ", ", "))});
    }
    refusal.attempt([&] { apply(setting, found->second, applies ? settings : for_other_verbs); });
  }
  settings.postgres.client_name = settings.broker.client_name = "outbox-relay/" + settings.slot;
  if (settings.broker.addresses.empty()) settings.broker.addresses.emplace_back();
  refusal.attempt([&] { refuse_clashes(settings); });
  return resolved;
}

}  // namespace outbox
