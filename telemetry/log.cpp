#include "telemetry/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/stdout_color_sinks.h>

#include <atomic>
#include <nlohmann/json.hpp>

#include "base/text.h"

namespace outbox::log {
namespace {

bool as_json = false;

spdlog::logger& logger() {
  static auto instance = [] {
    spdlog::logger made{"", std::make_shared<spdlog::sinks::stderr_color_sink_mt>()};
    made.set_pattern("%Y-%m-%dT%H:%M:%S.%eZ %^%-7l%$ %v", spdlog::pattern_time_type::utc);
    return made;
  }();
  return instance;
}

spdlog::level::level_enum to_spdlog(Level level) {
  if (level == Level::error) return spdlog::level::err;
  return level == Level::warning ? spdlog::level::warn : spdlog::level::info;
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

void write(Level level, std::string_view text) {
  // A progress bar would otherwise be left in the middle of the line.
  show_status({});
  logger().log(to_spdlog(level), as_json ? nlohmann::json(printable(text)).dump() : printable(text));
}

void use_json() {
  as_json = true;
  logger().set_pattern(R"({"time":"%Y-%m-%dT%H:%M:%S.%eZ","level":"%l","message":%v})", spdlog::pattern_time_type::utc);
}

void set_level(Level level) { logger().set_level(to_spdlog(level)); }

void show_status(const std::string& text) {
  static std::atomic<bool> showing;
  if (showing.exchange(!text.empty()) || !text.empty()) std::ignore = std::fputs(("\r\x1b[K" + text).c_str(), stderr);
}

}  // namespace outbox::log
