#pragma once

#include <string>

// The files that the build makes from the settings table and the help pages, so that they cannot fall behind.
namespace outbox {

[[nodiscard]] std::string man_page();
[[nodiscard]] std::string bash_completion();
[[nodiscard]] std::string zsh_completion();

}  // namespace outbox
