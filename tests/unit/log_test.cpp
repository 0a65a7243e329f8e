#include "telemetry/log.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>

namespace outbox {
namespace {

/// Ends the process with 0 if it got through many lines, dropped some, and said so once they were read.
[[noreturn]] void log_into_a_pipe_that_is_read_late() {
  std::array<int, 2> ends{};
  if (pipe(ends.data()) != 0 || dup2(ends[1], STDERR_FILENO) < 0) _exit(1);
  for (int line = 0; line < 50'000; ++line) log::warning("{:100}", line);
  if (log::dropped_lines() == 0) _exit(2);
  log::write(log::Level::error, "the last word");
  std::string text;
  for (std::array<char, 65536> buffer{}; !text.ends_with("the last word\n");)
    text.append(buffer.data(), static_cast<std::size_t>(read(ends[0], buffer.data(), buffer.size())));
  _exit(text.find("log lines, as stderr was not read") == std::string::npos ? 3 : 0);
}

TEST(Log, DropsAndCountsLinesRatherThanWait) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // a fresh process, whose log has its thread
  EXPECT_EXIT(log_into_a_pipe_that_is_read_late(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace outbox
