#include "base/error.h"

#include <fmt/core.h>

#include <cstdlib>
#include <utility>

namespace outbox {

Error::Error(Fault fault, std::string cause, std::string remedy, std::string sqlstate)
    : std::runtime_error(remedy.empty() ? cause : cause + "; " + remedy),
      fault_(fault),
      cause_(std::move(cause)),
      remedy_(std::move(remedy)),
      sqlstate_(std::move(sqlstate)) {}

Reaction reaction_to(Fault fault, Phase phase) {
  switch (fault) {
    case Fault::outdated: return Reaction::retry;
    case Fault::temporary: return phase == Phase::cannot_resume ? Reaction::stop : Reaction::retry;
    case Fault::busy: return phase == Phase::cannot_resume ? Reaction::stop : Reaction::stand_by;
    // A login that has worked before is probably a secret in mid-rotation. One that never has is probably a typo.
    case Fault::login: return phase == Phase::has_connected ? Reaction::retry : Reaction::stop;
    case Fault::config:
    case Fault::gap: return Reaction::stop;
  }
  return Reaction::stop;
}

int exit_status(Fault fault) {
  switch (fault) {
    case Fault::temporary:
    case Fault::outdated:
    case Fault::busy: return 1;
    case Fault::login:
    case Fault::config: return 2;
    case Fault::gap: return 3;
  }
  return 1;
}

void invariant(bool condition, std::source_location where) {
  if (condition) return;
  fmt::print(stderr, "outbox-relay has a bug: an invariant of {} failed on line {}\n", where.function_name(),
             where.line());
  std::abort();
}

}  // namespace outbox
