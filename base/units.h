#pragma once

#include <chrono>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace outbox {

using namespace std::chrono_literals;

using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Duration = std::chrono::milliseconds;

struct Bytes {
  std::uint64_t count = 0;
  friend constexpr auto operator<=>(Bytes, Bytes) = default;
};

constexpr Bytes mebibytes(std::uint64_t count) { return {count << 20U}; }

/// Reads "0", "512", "1gb", "1.5 GiB". As in PostgreSQL's settings, kB, MB, GB and TB are powers of 1024.
[[nodiscard]] std::optional<Bytes> parse_size(std::string_view text);

/// Reads "0", "500ms", "90m", "7 days", "1h30m". A bare number other than 0 is ambiguous and is refused.
[[nodiscard]] std::optional<Duration> parse_duration(std::string_view text);

/// For people: rounded to the largest unit that fits.
[[nodiscard]] std::string describe(Bytes size);
[[nodiscard]] std::string describe(Duration duration);

}  // namespace outbox
