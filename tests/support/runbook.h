#pragma once

#include <map>
#include <string>

#include "tests/support/process.h"

namespace outbox::test {

// The `sh` blocks of docs/recovery.md, in order, by the title of their section. Sections without any are left out.
std::map<std::string, Strings> read_runbooks();

}  // namespace outbox::test
