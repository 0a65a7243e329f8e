#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/job.h"
#include "base/text.h"
#include "cli/settings/layers.h"
#include "cli/settings/values.h"
#include "cli/verbs/verbs.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

std::vector<std::string> strings(char** list) {
  std::vector<std::string> result;
  for (; *list != nullptr; ++list) result.emplace_back(*list);
  return result;
}

const Verb& find_verb(const std::string& word) {
  std::vector<std::string> names;
  for (const auto& verb : all_verbs()) {
    if (verb.name == word) return verb;
    names.emplace_back(verb.name);
  }
  values::refuse(word, "a verb; the verbs are " + join(names, ", "));
}

/// Gives no verb if all there was to do was to print help or the version.
const Verb* choose_verb(CommandLine& command) {
  if (command.version) {
    say("outbox-relay " OUTBOX_RELAY_VERSION);
    return nullptr;
  }
  if (!command.words.empty() && command.words.front() == "help") {
    command.help = true;
    command.words.erase(command.words.begin());
  }
  const auto* verb = command.words.empty() ? nullptr : &find_verb(command.words.front());
  if (command.help || verb == nullptr) fmt::print(command.help ? stdout : stderr, "{}", help_text(verb));
  if (command.help) return nullptr;
  if (verb == nullptr) throw Error{Fault::config, "no verb was given"};
  if (verb->operands.empty() && command.words.size() > 1) {
    values::refuse(command.words[1],
                   fmt::format("a flag, and {} takes nothing else; put a value with spaces in quotes", verb->name));
  }
  return verb;
}

int dispatch(const std::vector<std::string>& arguments) {
  const auto variables = strings(environ);
  const Verb* verb = nullptr;
  Settings settings;
  try {
    auto command = read_command_line(arguments);
    verb = choose_verb(command);
    if (verb == nullptr) return 0;
    settings = resolve_settings(command, read_environment(variables));
  } catch (const Error& error) {
    settings = salvage_settings(arguments, variables);
    settings.refusal = error;
  }
  if (settings.log_as_json) log::use_json();
  if (!settings.refusal) return verb->perform(settings);
  if (settings.wait_on_fatal && std::ranges::count(arguments, "run") > 0) return run(settings);
  if (settings.listen && !arguments.empty() && arguments.front() == "healthcheck") return healthcheck(settings);
  throw Error{*settings.refusal};
}

int guarded_dispatch(char** arguments) {
  try {
    return dispatch(strings(arguments));
  } catch (const Error& error) {
    log::write(log::Level::error, error.what());
    return exit_status(error.fault());
  } catch (const std::exception& error) {
    log::write(log::Level::error, error.what());
    return 1;
  }
}

}  // namespace
}  // namespace outbox

int main(int, char** argv) {
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  auto status = outbox::guarded_dispatch(argv + 1);
  if ((std::fflush(stdout) != 0 || std::ferror(stdout) != 0) && status == 0) {
    outbox::log::write(outbox::log::Level::error, "cannot write the result to stdout");
    status = 1;
  }
  // A job that is stuck on a dead server is not waited for, and must not see the libraries torn down.
  if (outbox::running_jobs > 0) _exit(status);
  return status;
}
