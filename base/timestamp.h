#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <string_view>

namespace outbox {

/// A wall-clock time at PostgreSQL's resolution.
using Timestamp = std::chrono::sys_time<std::chrono::microseconds>;

/// Where the replication protocol starts counting.
inline constexpr Timestamp kPostgresEpoch{std::chrono::seconds{946'684'800}};

[[nodiscard]] Timestamp wall_clock();

struct ParsedTime {
  Timestamp time;  ///< Read as UTC if there was no zone.
  bool has_zone = false;
};

/// Reads ISO 8601 and PostgreSQL's ISO style: 2026-01-31[T08:15[:59[.25]][Z|+01|+0100|+01:00]].
[[nodiscard]] std::optional<ParsedTime> parse_time(std::string_view text);

/// RFC 3339 in UTC, with microseconds.
[[nodiscard]] std::string format_time(Timestamp time);

}  // namespace outbox
