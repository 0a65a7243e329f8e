#pragma once

#include <string>
#include <string_view>
#include <vector>

// A command in a message has to work when it is pasted into the shell that ran this one. That shell still has the
// variables and the file, so the command needs only the flags of this one.
namespace outbox {

struct GivenFlag {
  std::string name;
  std::string spelling;     ///< For a shell, with all its values.
  bool finds_slot = false;  ///< Even a command that only looks at the slot needs it.
  std::string verbs;        ///< Those that take it, separated by spaces; empty for all.
};

/// Called once, before any other thread starts. No flag may hold a secret.
void remember_flags(std::vector<GivenFlag> flags);

/// `words`, such as "init --failover", as a whole command. It gains those flags that `words` does not have itself.
[[nodiscard]] std::string suggested_command(std::string_view words);

/// The same in backticks, for use in a sentence.
[[nodiscard]] inline std::string suggest(std::string_view words) { return "`" + suggested_command(words) + "`"; }

}  // namespace outbox
