#include "cli/settings/values.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"

namespace outbox::values {

void refuse(std::string_view value, std::string_view wanted) {
  throw Error{Fault::config, fmt::format("{} is not {}", cite(value), wanted)};
}

bool flag(std::string_view text) {
  return choice<bool>(text, {{"true", true},
                             {"false", false},
                             {"yes", true},
                             {"no", false},
                             {"on", true},
                             {"off", false},
                             {"1", true},
                             {"0", false}});
}

std::uint64_t number(std::string_view text, std::uint64_t least, std::uint64_t most) {
  const auto value = parse_integer<std::uint64_t>(trim(text));
  if (!value || *value < least || *value > most) refuse(text, fmt::format("a whole number from {} to {}", least, most));
  return *value;
}

Bytes size(std::string_view text, Bytes least) {
  const auto value = parse_size(text);
  if (!value || *value < least)
    refuse(text, fmt::format("a size of {} or more, such as 512kB, 16MiB or 1GB", describe(least)));
  return *value;
}

Duration duration(std::string_view text, Duration least, Duration most) {
  const auto value = parse_duration(text);
  if (!value || *value < least || *value > most) {
    refuse(text,
           fmt::format("a time from {} to {}, with its unit (ms, s, m, h or d)", describe(least), describe(most)));
  }
  return *value;
}

bool may_mean_months(std::string_view text) { return trim(text).ends_with('M') && parse_duration(text); }

std::string name(std::string_view text, std::size_t longest) {
  if (text.empty() || text.size() > longest) refuse(text, fmt::format("a name of 1 to {} bytes", longest));
  return std::string{text};
}

std::string word(std::string_view text, std::string_view punctuation, std::string_view wanted) {
  const auto allowed = [&](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || punctuation.find(letter) != std::string_view::npos;
  };
  if (!std::ranges::all_of(text, allowed)) refuse(text, wanted);
  return name(text, 200);
}

// PostgreSQL's own rule. It also makes the name safe in commands and hints.
std::string slot_name(std::string_view text) {
  if (text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_") != std::string_view::npos) {
    refuse(text, "a slot name, which has only lower-case letters, digits and underscores");
  }
  return name(text, 63);
}

std::optional<ListenAddress> listen_address(std::string_view text) {
  text = trim(text);
  if (text.empty() || text == "off") return std::nullopt;
  const auto colon = text.rfind(':');
  const auto port =
      colon == std::string_view::npos ? 0 : parse_integer<std::uint16_t>(text.substr(colon + 1)).value_or(0);
  if (port == 0 || text.find_first_of("/@") != std::string_view::npos)
    refuse(text, "HOST:PORT, such as 127.0.0.1:9464, or :9464 for every address");
  auto host = text.substr(0, colon);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  return ListenAddress{std::string{host}, static_cast<std::uint16_t>(port)};
}

Lsn lsn(std::string_view text) {
  const auto value = Lsn::parse(trim(text));
  if (!value) refuse(text, "an LSN, such as 16/B374D848");
  return *value;
}

Moment moment(std::string_view text) {
  if (const auto span = parse_duration(text)) return *span;
  const auto parsed = parse_time(trim(text));
  if (!parsed) refuse(text, "an ISO 8601 time such as 2026-01-31T08:00:00Z, or a span such as 90m");
  // Guessing the zone could shift a replay by hours, and leave a gap.
  if (!parsed->has_zone) refuse(text, "a time with a zone; write it like 2026-01-31T08:00Z or 2026-01-31T09:00+01:00");
  return parsed->time;
}

std::pair<std::string, std::string> pair(std::string_view text, std::string_view shape) {
  const auto equals = text.find('=');
  if (equals == std::string_view::npos || trim(text.substr(0, equals)).empty()) refuse(text, shape);
  return {std::string{trim(text.substr(0, equals))}, std::string{trim(text.substr(equals + 1))}};
}

std::size_t index_of_choice(std::string_view text, const std::vector<std::string>& names) {
  const auto found = std::ranges::find(names, lowercase(trim(text)));
  if (found == names.end()) refuse(text, "one of " + join(names, ", "));
  return static_cast<std::size_t>(found - names.begin());
}

}  // namespace outbox::values
