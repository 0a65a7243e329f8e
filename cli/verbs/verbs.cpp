#include "cli/verbs/verbs.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "base/text.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

constexpr std::array kVerbs{
    Verb{"init", "", init},
    Verb{"check", "", check},
    Verb{"run", "", run, run_despite},
    Verb{"status", "", status},
    Verb{"find", "ID...", find},
    Verb{"tail", "", tail},
    Verb{"replay", "", replay},
    Verb{"backfill", "", backfill},
    Verb{"parked", "list | add ID | retry ID... | discard ID...", parked},
    Verb{"prepare-upgrade", "", prepare_upgrade},
    Verb{"teardown", "", teardown},
    Verb{"healthcheck", "", healthcheck, healthcheck_despite},
};

}  // namespace

std::span<const Verb> all_verbs() { return kVerbs; }

const Verb* find_verb(std::string_view name) {
  const auto* found = std::ranges::find(kVerbs, name, &Verb::name);
  return found == kVerbs.end() ? nullptr : found;
}

std::string list_verbs() {
  std::vector<std::string> names;
  names.reserve(kVerbs.size());
  for (const auto& verb : kVerbs) names.emplace_back(verb.name);
  return join(names, ", ");
}

void say(const std::string& line) {
  log::flush();  // on a terminal, what was logged before must stand above it
  fmt::print("{}\n", log::printable(line));
  std::ignore = std::fflush(stdout);
}

}  // namespace outbox
