#include "telemetry/log.h"

#include <unistd.h>

#include <array>
#include <mutex>

#include "base/spool.h"
#include "base/text.h"
#include "base/timestamp.h"

namespace outbox::log {
namespace {

/// Enough for a burst of several thousand lines.
constexpr Bytes kMostUnwritten = mebibytes(1);
constexpr std::string_view kEraseLine = "\r\x1b[K";

struct LevelStyle {
  std::string_view name;
  std::string_view colour;
};
constexpr std::array kLevelStyles{LevelStyle{"info", "32"}, LevelStyle{"warning", "1;33"}, LevelStyle{"error", "1;31"}};

struct Log {
  std::mutex mutex;
  Spool spool{STDERR_FILENO};
  bool coloured = isatty(STDERR_FILENO) != 0;
  Level least = Level::info;
  bool as_json = false;
  std::string slot;
  bool shows_status = false;
  std::uint64_t dropped = 0;
  std::uint64_t dropped_and_told = 0;

  [[nodiscard]] std::string line(Level level, std::string_view text, std::string_view message_id = {}) const {
    const auto& style = kLevelStyles[static_cast<std::size_t>(level)];
    auto time = format_time(wall_clock());
    time.erase(time.size() - 4, 3);  // milliseconds are enough
    if (as_json) {
      const auto member = [](std::string_view name, std::string_view value) {
        return value.empty() ? "" : fmt::format(R"(,"{}":{})", name, json_string(printable(value)));
      };
      return fmt::format("{{\"time\":\"{}\",\"level\":\"{}\",\"message\":{}{}{}}}\n", time, style.name,
                         json_string(printable(text)), member("slot", slot), member("message_id", message_id));
    }
    if (coloured) return fmt::format("{} \x1b[{}m{:<7}\x1b[m {}\n", time, style.colour, style.name, printable(text));
    return fmt::format("{} {:<7} {}\n", time, style.name, printable(text));
  }

  [[nodiscard]] bool has_room() const { return spool.tally().pending() < kMostUnwritten; }

  /// Goes before the next line that is written, so that it stands where the hole is.
  void tell_of_dropped_lines() {
    const auto count = dropped - std::exchange(dropped_and_told, dropped);
    if (count > 0) spool.add(line(Level::warning, fmt::format("dropped {} log lines, as stderr was not read", count)));
  }
};

/// Never destroyed, because a job may still log while the process ends.
Log& the_log() {
  static auto* const instance = new Log;
  return *instance;
}

}  // namespace

// Row text reaches the log in ids and reasons. Besides line ends, this escapes what terminals and log viewers act on.
std::string printable(std::string_view text) {
  const bool utf8 = is_utf8(text);
  std::string result;
  for (std::size_t at = 0; at < text.size();) {
    const auto rest = text.substr(at);
    const auto byte = static_cast<unsigned char>(rest.front());
    std::size_t unsafe = byte < 0x20 || byte == 0x7F || (byte >= 0x80 && !utf8) ? 1 : 0;
    if (utf8 && byte == 0xC2 && static_cast<unsigned char>(rest[1]) < 0xA0) unsafe = 2;  // C1 controls
    if (rest.starts_with("\u2028") || rest.starts_with("\u2029")) unsafe = 3;            // line separators
    if (unsafe == 0) result += text[at++];
    for (; unsafe > 0; --unsafe) result += "\\x" + to_hex(text.substr(at++, 1));
  }
  return result;
}

void write(Level level, std::string_view text, std::string_view message_id) {
  auto& log = the_log();
  const std::lock_guard lock{log.mutex};
  if (level < log.least) return;
  // An error is the last word of a process, so it cannot flood.
  if (!log.has_room() && level != Level::error) {
    ++log.dropped;
    return;
  }
  // A progress bar would otherwise be left in the middle of the line.
  if (std::exchange(log.shows_status, false)) log.spool.add(kEraseLine);
  log.tell_of_dropped_lines();
  log.spool.add(log.line(level, text, message_id));
}

void flush() {
  auto& log = the_log();
  {
    const std::lock_guard lock{log.mutex};
    log.tell_of_dropped_lines();
  }
  log.spool.drain(1s);
}

std::uint64_t dropped_lines() {
  const std::lock_guard lock{the_log().mutex};
  return the_log().dropped;
}

void use_json(std::string slot) {
  const std::lock_guard lock{the_log().mutex};
  the_log().as_json = true;
  the_log().slot = std::move(slot);
}

void set_level(Level level) {
  const std::lock_guard lock{the_log().mutex};
  the_log().least = level;
}

void show_status(const std::string& text) {
  auto& log = the_log();
  const std::lock_guard lock{log.mutex};
  if (log.has_room() && (std::exchange(log.shows_status, !text.empty()) || !text.empty()))
    log.spool.add(std::string{kEraseLine} + text);
}

}  // namespace outbox::log
