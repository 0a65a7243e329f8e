#pragma once

#include <string>

namespace outbox::test {

// The first fenced block that contains `text` on a page in docs/, without its indentation. Throws if there is none.
std::string documented_block(const std::string& page, const std::string& text);

}  // namespace outbox::test
