#pragma once

#include <span>
#include <string>
#include <string_view>

#include "cli/settings/settings.h"

namespace outbox {

struct Verb {
  std::string_view name;
  std::string_view operands;        ///< As help shows them; empty if it takes none.
  int (*perform)(const Settings&);  ///< Gives the exit status, or throws Error.
  /// For a verb that has work to do even when its settings are refused. It gets those that could be read.
  int (*perform_despite)(const Error& refusal, const Settings&) = nullptr;
};

[[nodiscard]] std::span<const Verb> all_verbs();
/// Null if there is none.
[[nodiscard]] const Verb* find_verb(std::string_view name);
[[nodiscard]] std::string list_verbs();

/// Writes one line of a result to stdout.
void say(const std::string& line);

int init(const Settings& settings);
int check(const Settings& settings);
int run(const Settings& settings);
int run_despite(const Error& refusal, const Settings& settings);
int status(const Settings& settings);
int status_of_all(const Settings& settings);
int find(const Settings& settings);
int tail(const Settings& settings);
int replay(const Settings& given);
int backfill(const Settings& given);
int parked(const Settings& settings);
int prepare_upgrade(const Settings& settings);
int teardown(const Settings& settings);
int healthcheck(const Settings& settings);
int healthcheck_despite(const Error& refusal, const Settings& settings);

}  // namespace outbox
