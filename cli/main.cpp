#include <fcntl.h>
#include <fmt/core.h>
#include <malloc.h>
#include <unistd.h>

#include <csignal>

#ifdef OUTBOX_CHECKS_LEAKS
#include <sanitizer/lsan_interface.h>
#endif

#include "cli/help.h"
#include "cli/settings/sources.h"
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

/// Null if there are no words. Throws Error if the first is no verb.
const Verb* verb_of(const std::vector<std::string>& words) {
  if (words.empty()) return nullptr;
  const auto* verb = find_verb(words.front());
  if (verb == nullptr) values::refuse(words.front(), "a verb; the verbs are " + list_verbs());
  return verb;
}

/// True if all there was to do was to print help or the version, which need no settings. Otherwise throws Error unless
/// the words are a verb and operands that it takes.
bool answer_question(const CommandLine& command) {
  if (command.version) {
    say("outbox-relay " OUTBOX_RELAY_VERSION);
    return true;
  }
  const auto* verb = verb_of(command.words);
  if (command.help || verb == nullptr) fmt::print(command.help ? stdout : stderr, "{}", help_text(verb));
  if (command.help) return true;
  if (verb == nullptr) throw Error{Fault::config, "no verb was given"};
  if (verb->operands.empty() && command.words.size() > 1) {
    if (command.flags.given.contains("http-header") || command.flags.given.contains("http-header-file")) {
      throw Error{Fault::config, "a word is not a flag, and is not shown since it may be part of a header's value",
                  "put a value with spaces in quotes"};
    }
    values::refuse(command.words[1],
                   fmt::format("a flag, and {} takes nothing else; put a value with spaces in quotes", verb->name));
  }
  return false;
}

/// After an unknown flag, a word counts as the verb only if no other could be it. A wrong guess of `run` could hang.
void resolve_doubt(CommandLine& command) {
  auto& candidates = command.doubtful_words;
  if (candidates.empty()) return;
  if (!command.words.empty()) candidates.push_back(command.words.front());
  std::erase_if(candidates, [](const std::string& word) { return word != "help" && find_verb(word) == nullptr; });
  command.words = candidates.size() == 1 ? candidates : std::vector<std::string>{};
}

int dispatch(const std::vector<std::string>& arguments) {
  auto command = read_command_line(arguments);
  resolve_doubt(command);
  if (!command.words.empty() && command.words.front() == "help") {
    command.help = true;
    command.words.erase(command.words.begin());
  }
  bool answered = false;
  auto& mistakes = command.flags.refusal;
  if (!mistakes.error) mistakes.attempt([&] { answered = answer_question(command); });
  if (answered) return 0;

  const auto environment = read_environment(strings(environ));
  auto [settings, refusal] = resolve_settings(command, environment);
  settings.read_again = [command, environment] {
    auto again = resolve_settings(command, environment);
    if (again.refusal.error) throw Error{*again.refusal.error};
    return std::move(again.settings);
  };
  if (settings.log_as_json) log::use_json(settings.slot);
  for (const auto& warning : settings.warnings) log::warning("{}", warning);
  if (!command.flags.refusal.error) remember_flags(flags_to_repeat(command));
  // Someone who asked a question is waiting for the answer, so no verb gets the chance to stay up.
  const auto* verb =
      command.words.empty() || command.help || command.version ? nullptr : find_verb(command.words.front());
  if (!refusal.error) return verb->perform(settings);
  if (verb == nullptr || verb->perform_despite == nullptr) throw Error{*refusal.error};
  return verb->perform_despite(*refusal.error, settings);
}

/// A closed stdout or stderr would be the number of the next socket, and output would go to that server. Opened for
/// reading, the stand-in still fails each write.
void occupy_closed_streams() {
  int descriptor = 0;
  do {
    descriptor = open("/dev/null", O_RDONLY);
  } while (descriptor >= 0 && descriptor <= STDERR_FILENO);
  close(descriptor);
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
  outbox::occupy_closed_streams();
  // Otherwise the threshold rises with each large row, and every thread keeps the memory that such a row once took.
  mallopt(M_MMAP_THRESHOLD, 1 << 20);
  // A closed socket or pipe is an error to report, not a reason to die.
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  auto status = outbox::guarded_dispatch(argv + 1);
  // `init --print-sql > file` on a full disk must not exit 0.
  if ((std::fflush(stdout) != 0 || std::ferror(stdout) != 0) && status == 0) {
    outbox::log::write(outbox::log::Level::error, "cannot write the result to stdout");
    status = 1;
  }
  outbox::log::flush();
#ifdef OUTBOX_CHECKS_LEAKS
  __lsan_do_leak_check();
#endif
  // No job's thread is waited for, since it may be stuck on a dead server. So the libraries are not torn down: even a
  // thread that is just ending would race with that over OpenSSL's state, and abort the process.
  _exit(status);
}
