#pragma once

#include <sys/types.h>

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "tests/support/system.h"
#include "tests/support/wait.h"

namespace outbox::test {

using Strings = std::vector<std::string>;

inline Strings operator+(Strings left, const Strings& right) {
  left.insert(left.end(), right.begin(), right.end());
  return left;
}

// What a process left behind. Death by a signal is status 128 plus its number, as in a shell.
struct Outcome {
  int status;
  std::string out;
  std::string err;
};

Strings lines(const std::string& text);
// What follows the last `label` in `text`, to the end of its line. Throws if there is none.
std::string after_last(const std::string& label, const std::string& text);
// The LSN that follows the last `label` in `text`.
std::string lsn_after(const std::string& label, const std::string& text);
// The words that a shell makes of `text`.
Strings shell_words(const std::string& text);
// The same for a command that the relay suggests, without the flags whose values it withholds.
Strings suggested_words(const std::string& text);

// A child process with captured output. It is killed on destruction, or when the thread that started it ends.
class Process {
 public:
  // `env` holds NAME=VALUE entries. The rest is inherited, except what configures the relay or libpq.
  explicit Process(Strings command, const Strings& env = {});
  Process(const Process&) = delete;
  ~Process();

  pid_t pid() const { return pid_; }
  bool running();
  // Throws if the process outlasts `timeout`.
  Outcome wait(Duration timeout = kPatience);
  // Sends SIGTERM and waits.
  Outcome stop();
  // Both do nothing once the process has ended.
  void signal(int number);
  void signal_with_children(int number);

  std::string out() const;
  std::string err() const;
  // How often `text` has appeared on stderr.
  std::size_t count_logged(const std::string& text) const;
  // Throws if the process ends first.
  void wait_for_log(const std::string& text, std::size_t times = 1);
  // The process must still be running.
  std::size_t peak_rss_bytes() const;
  // The command line, the state and the end of the output, for a failure report.
  std::string report();

 private:
  Strings command_;
  Descriptor out_;
  Descriptor err_;
  pid_t pid_;
  std::optional<int> status_;
};

}  // namespace outbox::test
