#pragma once

#include <span>
#include <string>
#include <string_view>

#include "cli/settings/settings.h"

namespace outbox {

struct Verb {
  std::string_view name;
  std::string_view operands;  ///< As help shows them; empty if it takes none.
  std::string_view summary;
  std::string_view examples;
  int (*perform)(const Settings&);  ///< Gives the exit status, or throws Error.
};

[[nodiscard]] std::span<const Verb> all_verbs();

/// The overview if `verb` is null.
[[nodiscard]] std::string help_text(const Verb* verb);

/// Writes one line of a result to stdout.
void say(const std::string& line);

int init(const Settings& settings);
int check(const Settings& settings);
int healthcheck(const Settings& settings);
int run(const Settings& settings);
int status(const Settings& settings);
int replay(const Settings& given);
int backfill(const Settings& given);
int parked(const Settings& settings);
int teardown(const Settings& settings);

}  // namespace outbox
