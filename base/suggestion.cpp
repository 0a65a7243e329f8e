#include "base/suggestion.h"

namespace outbox {
namespace {

std::vector<GivenFlag> given_flags;

}  // namespace

void remember_flags(std::vector<GivenFlag> flags) { given_flags = std::move(flags); }

std::string suggested_command(std::string_view words) {
  const bool only_looks =
      words.starts_with("status") || (words.starts_with("parked") && !words.starts_with("parked retry"));
  auto command = "outbox-relay " + std::string{words};
  for (const auto& flag : given_flags) {
    if ((flag.finds_slot || !only_looks) && words.find(" --" + flag.name + " ") == std::string_view::npos)
      command.append(" ").append(flag.spelling);
  }
  return command;
}

}  // namespace outbox
