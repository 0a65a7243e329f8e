#include "base/units.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <span>

#include "base/text.h"

namespace outbox {
namespace {

struct Unit {
  std::string_view shown;
  std::string_view spellings;
  double factor;
};

constexpr std::array kSizes{Unit{" B", "b byte bytes", 1}, Unit{" KiB", "k kb ki kib", 0x1p10},
                            Unit{" MiB", "m mb mi mib", 0x1p20}, Unit{" GiB", "g gb gi gib", 0x1p30},
                            Unit{" TiB", "t tb ti tib", 0x1p40}};
constexpr std::array kDurations{Unit{"ms", "ms", 1}, Unit{"s", "s sec secs second seconds", 1e3},
                                Unit{"m", "m min mins minute minutes", 60e3}, Unit{"h", "h hr hour hours", 3600e3},
                                Unit{"d", "d day days", 86400e3}};
constexpr double kLargestSize = 0x1p60;
constexpr double kLongestMilliseconds = 100 * 365 * 86400e3;  // still fits a clock that counts nanoseconds

/// Takes one number and its unit from the front of `text`.
std::optional<double> take_quantity(std::string_view& text, std::span<const Unit> units) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, std::chars_format::fixed);
  if (error != std::errc{} || !std::isfinite(number) || number < 0) return std::nullopt;
  text = trim({end, text.end()});
  const auto spelling = text.substr(0, text.find_first_of(" 0123456789"));
  text = trim(text.substr(spelling.size()));
  for (const auto& unit : units) {
    const auto known = split(unit.spellings, ' ');
    if (std::ranges::find(known, lowercase(spelling)) != known.end()) return number * unit.factor;
  }
  return std::nullopt;
}

std::string in_largest_unit(double amount, std::span<const Unit> units) {
  const Unit* best = units.data();
  for (const auto& unit : units) {
    if (amount >= unit.factor) best = &unit;
  }
  return fmt::format("{:g}{}", std::round(amount / best->factor * 10) / 10, best->shown);
}

}  // namespace

std::optional<Bytes> parse_size(std::string_view text) {
  text = trim(text);
  // A bare size is bytes. A bare time could be seconds or milliseconds, so parse_duration() refuses one.
  if (const auto bare = parse_integer<std::uint64_t>(text)) return Bytes{*bare};
  const auto bytes = take_quantity(text, kSizes);
  if (!bytes || !text.empty() || *bytes > kLargestSize) return std::nullopt;
  return Bytes{static_cast<std::uint64_t>(*bytes)};
}

std::optional<Duration> parse_duration(std::string_view text) {
  text = trim(text);
  if (text == "0") return Duration{};
  if (text.empty()) return std::nullopt;
  double total = 0;
  while (!text.empty()) {
    const auto part = take_quantity(text, kDurations);
    if (!part) return std::nullopt;
    total += *part;
  }
  if (total > kLongestMilliseconds) return std::nullopt;
  return Duration{std::llround(total)};
}

std::string describe(Bytes size) { return in_largest_unit(static_cast<double>(size.count), kSizes); }
std::string describe(Duration duration) { return in_largest_unit(static_cast<double>(duration.count()), kDurations); }

}  // namespace outbox
