#include "base/suggestion.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"

namespace outbox {
namespace {

std::vector<GivenFlag> given_flags;

}  // namespace

void remember_flags(std::vector<GivenFlag> flags) { given_flags = std::move(flags); }

std::string suggested_command(std::string_view words) {
  const bool only_looks =
      words.starts_with("status") || (words.starts_with("parked") && !words.starts_with("parked retry"));
  auto command = "outbox-relay " + std::string{words};
  const auto verb = words.substr(0, words.find(' '));
  const auto has = [&](std::string_view name) {
    return words.find(fmt::format(" --{} ", name)) != std::string_view::npos;
  };
  for (const auto& flag : given_flags) {
    const bool is_taken = flag.verbs.empty() || std::ranges::count(split(flag.verbs, ' '), verb) > 0;
    if (!is_taken || (only_looks && !flag.finds_slot) || has(flag.name)) continue;
    if (flag.name == "where") command = replace_all(command, " --all", "");
    command.append(" ").append(flag.spelling);
  }
  return command;
}

}  // namespace outbox
