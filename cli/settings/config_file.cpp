#include <fmt/core.h>
#include <toml++/toml.h>

#include <filesystem>

#include "base/text.h"
#include "cli/settings/sources.h"

namespace outbox {
namespace {

constexpr std::uintmax_t kLargestFile = 1 << 20;

toml::table parse_toml(const std::string& path) {
  std::error_code failure;
  const auto status = std::filesystem::status(path, failure);
  if (failure || is_directory(status) || (is_regular_file(status) && std::filesystem::file_size(path) > kLargestFile)) {
    throw Error{
        Fault::config,
        fmt::format("cannot read {}: {}", cite(path), failure ? failure.message() : "it is a folder, or over 1 MiB"),
        "give --config a TOML file"};
  }
  try {
    return toml::parse_file(path);
  } catch (const toml::parse_error& error) {
    // The library goes on to quote what it saw, which may be part of a password.
    const auto description = error.description();
    throw Error{Fault::config,
                fmt::format("{}, line {}: {}", path, error.source().begin.line,
                            description.substr(0, description.find(", saw"))),
                R"(the file must be TOML in UTF-8, with text in quotes: history = "1GB")"};
  }
}

std::string scalar(const toml::node& node, const std::string& origin) {
  if (const auto* text = node.as_string()) return text->get();
  if (const auto* number = node.as_integer()) return std::to_string(number->get());
  if (const auto* flag = node.as_boolean()) return flag->get() ? "true" : "false";
  throw Error{Fault::config, origin + " must be one string, whole number or boolean", "put the value in quotes"};
}

std::vector<std::string> values_of(const toml::node& node, const Setting& setting, const std::string& origin) {
  std::vector<std::string> values;
  if (node.is_array() && setting.repeatable()) {
    for (const auto& item : *node.as_array()) values.push_back(scalar(item, origin));
    if (values.empty() && setting.form == Setting::Form::names) values.emplace_back();
  } else if (node.is_table() && setting.form == Setting::Form::pairs) {
    for (const auto& [name, item] : *node.as_table()) {
      const auto add = [&, key = name.str()](const toml::node& value) {
        values.push_back(fmt::format("{}={}", key, scalar(value, origin)));
      };
      if (const auto* several = item.as_array(); several != nullptr && !several->empty()) {
        for (const auto& value : *several) add(value);
      } else {
        add(item);
      }
    }
  } else {
    values.push_back(scalar(node, origin));
  }
  return values;
}

void read_key(const toml::key& key, const toml::node& node, const std::string& path, Layer& layer) {
  const auto origin = fmt::format("key {} ({}, line {})", cite(key.str()), path, key.source().begin.line);
  const auto* setting = find_setting(replace_all(key.str(), "_", "-"));
  if (setting == nullptr || setting->name == "config") {  // a file cannot name another
    const auto* nearest = setting == nullptr ? nearest_setting(key.str()) : nullptr;
    throw Error{Fault::config, "unknown " + origin,
                nearest ? fmt::format("did you mean {}?", nearest->name)
                        : "keys are the names of the flags, in no section but [[outbox]]"};
  }
  // TOML itself refuses a repeated key, but does not know that a-b and a_b are one.
  if (!layer.given.try_emplace(setting->name, origin, values_of(node, *setting, origin)).second) {
    throw Error{Fault::config, origin + " is given twice", "remove one of its spellings"};
  }
}

void read_sections(const toml::node& node, const std::string& path, Layer& layer) {
  const auto where = [&](const toml::node& part) { return fmt::format("{}, line {}", path, part.source().begin.line); };
  if (!node.is_array_of_tables())
    throw Error{Fault::config, fmt::format("outbox ({}) is not a list of sections", where(node)),
                "start each with [[outbox]], in double brackets"};
  for (const auto& item : *node.as_array()) {
    Layer section;
    for (const auto& [key, value] : *item.as_table()) read_key(key, value, path, section);
    const auto table = section.given.find("table");
    if (table == section.given.end() || table->second.values.size() != 1 || table->second.values.front().empty()) {
      throw Error{Fault::config, fmt::format("the [[outbox]] section ({}) needs one table or pattern", where(item)),
                  R"(add a line such as table = "billing.events")"};
    }
    for (const auto& [name, given] : section.given) {
      if (name == "table" || shapes_messages(*find_setting(name))) continue;
      throw Error{Fault::config, given.origin + " is in an [[outbox]] section, but cannot differ between tables",
                  "move it above the first section"};
    }
    layer.sections.push_back(std::move(section.given));
  }
}

}  // namespace

Layer read_config_file(const std::string& path) {
  Layer layer;
  toml::table file;
  layer.refusal.attempt([&] { file = parse_toml(path); });
  for (const auto& entry : file) {
    layer.refusal.attempt([&] {
      entry.first == "outbox" ? read_sections(entry.second, path, layer)
                              : read_key(entry.first, entry.second, path, layer);
    });
  }
  return layer;
}

}  // namespace outbox
