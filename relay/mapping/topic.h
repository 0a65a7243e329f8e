#pragma once

#include <string_view>

namespace outbox {

/// As a topic exchange does: words are separated by dots, * stands for one word and # for any number.
[[nodiscard]] bool matches_topic(std::string_view pattern, std::string_view routing_key);

}  // namespace outbox
