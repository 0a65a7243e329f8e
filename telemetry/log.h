#pragma once

#include <fmt/core.h>

#include <string>
#include <string_view>
#include <utility>

namespace outbox::log {

enum class Level { info, warning, error };

/// Writes exactly one line to stderr, whatever `text` holds. `message_id` names the message that it is about, if any.
/// Safe on any thread, and never waits: while stderr is not read, lines are dropped and counted.
void write(Level level, std::string_view text, std::string_view message_id = {});

/// Waits until the lines so far are written, unless stderr has taken nothing for a second. Not for the main loop.
void flush();

[[nodiscard]] std::uint64_t dropped_lines();

/// From now on each line is a JSON object, which names `slot`.
void use_json(std::string slot);

/// Leaves out lines below `level`.
void set_level(Level level);

/// For a terminal: keeps `text` below the log, in place of the previous such text. Empty text removes it.
void show_status(const std::string& text);

/// `text` with control characters and stray bytes spelled out, so that it cannot forge a line or steer a terminal.
[[nodiscard]] std::string printable(std::string_view text);

template <typename... Arguments>
void info(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  write(Level::info, fmt::format(format, std::forward<Arguments>(arguments)...));
}

template <typename... Arguments>
void warning(fmt::format_string<Arguments...> format, Arguments&&... arguments) {
  write(Level::warning, fmt::format(format, std::forward<Arguments>(arguments)...));
}

template <typename... Arguments>
void about(std::string_view message_id, Level level, fmt::format_string<Arguments...> format,
           Arguments&&... arguments) {
  write(level, fmt::format(format, std::forward<Arguments>(arguments)...), message_id);
}

/// A failure that may repeat on every retry. It is logged when it begins or changes, not each time.
class Trouble {
 public:
  void report(std::string reason, Level level = Level::warning) {
    if (reason != reason_) write(level, reason);
    reason_ = std::move(reason);
  }

  /// True if there was trouble, so that the caller can log the recovery.
  bool clear() { return !std::exchange(reason_, {}).empty(); }

  [[nodiscard]] const std::string& reason() const { return reason_; }

 private:
  std::string reason_;
};

}  // namespace outbox::log
