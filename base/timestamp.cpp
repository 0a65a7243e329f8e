#include "base/timestamp.h"

#include <fmt/core.h>

#include <algorithm>

namespace outbox {
namespace {

namespace chrono = std::chrono;

/// The standard library of Debian 12 has no std::chrono::parse.
class TimeScanner {
 public:
  explicit TimeScanner(std::string_view text) : rest_(text) {}

  [[nodiscard]] bool at_end() const { return rest_.empty(); }
  [[nodiscard]] bool read_everything() const { return valid_ && at_end(); }

  bool skip(std::string_view any_of) {
    if (at_end() || std::ranges::count(any_of, rest_.front()) == 0) return false;
    rest_.remove_prefix(1);
    return true;
  }
  void expect(std::string_view any_of) { valid_ = skip(any_of) && valid_; }

  unsigned number(std::size_t digits, unsigned largest) {
    unsigned value = 0;
    for (; digits > 0 && at_digit(); --digits, rest_.remove_prefix(1))
      value = value * 10 + static_cast<unsigned>(rest_.front() - '0');
    valid_ = valid_ && digits == 0 && value <= largest;
    return value;
  }

  /// Digits beyond the sixth are read and have no weight.
  chrono::microseconds fraction() {
    chrono::microseconds total{number(1, 9) * 100'000};
    for (unsigned weight = 10'000; at_digit(); weight /= 10) total += chrono::microseconds{number(1, 9) * weight};
    return total;
  }

  chrono::minutes zone_offset() {
    if (skip("Zz")) return {};
    const bool west = skip("-");
    if (!west) expect("+");
    chrono::minutes offset = chrono::hours{number(2, 23)};
    if (skip(":") || !at_end()) offset += chrono::minutes{number(2, 59)};
    return west ? -offset : offset;
  }

 private:
  [[nodiscard]] bool at_digit() const { return !at_end() && rest_.front() >= '0' && rest_.front() <= '9'; }

  std::string_view rest_;
  bool valid_ = true;
};

}  // namespace

Timestamp wall_clock() { return chrono::floor<chrono::microseconds>(chrono::system_clock::now()); }

// Once inlined, the scanner's loops over constants unroll. Every event has a time.
[[gnu::flatten]] std::optional<ParsedTime> parse_time(std::string_view text) {
  TimeScanner scan{text};
  const chrono::year year{static_cast<int>(scan.number(4, 9999))};
  scan.expect("-");
  const chrono::month month{scan.number(2, 12)};
  scan.expect("-");
  const auto date = year / month / chrono::day{scan.number(2, 31)};
  if (!date.ok()) return std::nullopt;

  ParsedTime parsed{.time = chrono::sys_days{date}};
  if (scan.skip("Tt ")) {
    parsed.time += chrono::hours{scan.number(2, 23)};
    scan.expect(":");
    parsed.time += chrono::minutes{scan.number(2, 59)};
    // 60 is a leap second.
    if (scan.skip(":")) parsed.time += chrono::seconds{scan.number(2, 60)};
    if (scan.skip(".,")) parsed.time += scan.fraction();
    scan.skip(" ");
    parsed.has_zone = !scan.at_end();
    if (parsed.has_zone) parsed.time -= scan.zone_offset();
  }
  return scan.read_everything() ? std::optional{parsed} : std::nullopt;
}

std::string format_time(Timestamp time) {
  const auto midnight = chrono::floor<chrono::days>(time);
  const chrono::year_month_day date{midnight};
  const chrono::hh_mm_ss clock{time - midnight};
  return fmt::format("{:04}-{:02}-{:02}T{:02}:{:02}:{:02}.{:06}Z", int{date.year()}, unsigned{date.month()},
                     unsigned{date.day()}, clock.hours().count(), clock.minutes().count(), clock.seconds().count(),
                     clock.subseconds().count());
}

}  // namespace outbox
