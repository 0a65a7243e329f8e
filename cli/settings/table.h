#pragma once

#include <span>
#include <string>
#include <string_view>

#include "cli/settings/settings.h"

namespace outbox {

/// One setting, which is at once a flag, an environment variable and a key of the configuration file.
struct Setting {
  enum class Form {
    single,
    flag,   ///< Takes no value on the command line, and true or false elsewhere.
    urls,   ///< Repeatable.
    words,  ///< Repeatable.
    names,  ///< Repeatable, as SQL spells them.
    pairs,  ///< Repeatable, each NAME=VALUE.
  };

  std::string_view name;
  Form form;
  std::string_view placeholder;
  std::string_view verbs;  ///< Those that take it as a flag, separated by spaces; empty for all.
  std::string_view help;
  /// Throws an Error that says what is wrong with the value. The caller adds where the value came from.
  void (*apply)(Settings&, const std::string&);

  [[nodiscard]] bool repeatable() const { return form != Form::single && form != Form::flag; }
  [[nodiscard]] bool belongs_to(std::string_view verb) const;
  [[nodiscard]] std::string variable() const;
};

/// Settings that help shows together.
struct SettingGroup {
  std::string_view title;
  std::span<const Setting> settings;
};

[[nodiscard]] std::span<const SettingGroup> setting_groups();
[[nodiscard]] std::span<const Setting> all_settings();

/// Whether an [[outbox]] section can have it.
[[nodiscard]] bool shapes_messages(const Setting& setting);

/// Null if there is none.
[[nodiscard]] const Setting* find_setting(std::string_view name);
/// The setting whose name is within a slip of the finger of `name`, if any.
[[nodiscard]] const Setting* nearest_setting(std::string_view name);

}  // namespace outbox
