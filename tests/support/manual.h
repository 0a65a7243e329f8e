#pragma once

#include <map>
#include <string>

#include "tests/support/process.h"

// The fenced blocks of a page in docs/, without their indentation.
namespace outbox::test {

// The first that contains `text`. Throws if there is none.
std::string documented_block(const std::string& page, const std::string& text);

// The `sh` blocks, in order, by the title of their section. Sections without any are left out.
std::map<std::string, Strings> read_runbooks(const std::string& page);

}  // namespace outbox::test
