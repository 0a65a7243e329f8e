#pragma once

#include <string>

#include "cli/verbs/verbs.h"

namespace outbox {

/// What `VERB --help` prints, or the overview if `verb` is null.
[[nodiscard]] std::string help_text(const Verb* verb);

}  // namespace outbox
