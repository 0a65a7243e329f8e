#include "publisher/broker/permission.h"

#include <fmt/core.h>

#include "base/text.h"

namespace outbox {

std::string Permission::command(std::string_view vhost, std::string_view resource) const {
  constexpr std::string_view kSpecialInAPattern = R"(\^$.|?*+()[]{})";
  std::string literal;
  for (const char letter : resource) {
    if (kSpecialInAPattern.find(letter) != std::string_view::npos) literal += '\\';
    literal += letter;
  }
  if (covers_partitions) literal += "(-[0-9]+)?";
  const auto pattern = [&](bool is_allowed) { return shell_word(is_allowed ? "^" + literal + "$" : "^$"); };
  return fmt::format("rabbitmqctl set_permissions -p {} USER {} {} {}  # this replaces what the user may do there now",
                     shell_word(vhost), pattern(configure), pattern(true), pattern(read));
}

}  // namespace outbox
