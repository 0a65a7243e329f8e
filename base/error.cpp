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

bool worth_retrying(Fault fault, bool has_worked_before) {
  return fault == Fault::temporary || fault == Fault::busy || (fault == Fault::login && has_worked_before);
}

int exit_status(Fault fault) {
  switch (fault) {
    case Fault::temporary:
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
