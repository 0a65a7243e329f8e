#pragma once

#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/units.h"
#include "cdc/source/replay_source.h"
#include "telemetry/monitor.h"

// Readers for the values of settings. Each throws an Error that cites the value and says what would do.
namespace outbox::values {

inline constexpr std::string_view kGivenTwice = " is given twice, and only the last counts";

[[noreturn]] void refuse(std::string_view value, std::string_view wanted);

[[nodiscard]] bool flag(std::string_view text);
[[nodiscard]] std::uint64_t number(std::string_view text, std::uint64_t least, std::uint64_t most);
[[nodiscard]] Bytes size(std::string_view text, Bytes least = {1});
[[nodiscard]] Duration duration(std::string_view text, Duration least = 1ms, Duration most = 24h);
/// As 1M does to RabbitMQ. duration() takes it for a minute.
[[nodiscard]] bool may_mean_months(std::string_view text);
[[nodiscard]] std::string name(std::string_view text, std::size_t longest);
/// ASCII letters, digits and `punctuation`.
[[nodiscard]] std::string word(std::string_view text, std::string_view punctuation, std::string_view wanted);
[[nodiscard]] std::string slot_name(std::string_view text);

/// Nothing for empty text or "off".
[[nodiscard]] std::optional<ListenAddress> listen_address(std::string_view text);
[[nodiscard]] Lsn lsn(std::string_view text);
[[nodiscard]] Moment moment(std::string_view text);

/// Splits at the first equals sign. The name must not be empty.
[[nodiscard]] std::pair<std::string, std::string> pair(std::string_view text, std::string_view shape);

[[nodiscard]] std::size_t index_of_choice(std::string_view text, const std::vector<std::string>& names);

template <typename Value>
[[nodiscard]] Value choice(std::string_view text, std::initializer_list<std::pair<const char*, Value>> choices) {
  std::vector<std::string> names;
  for (const auto& each : choices) names.emplace_back(each.first);
  return choices.begin()[index_of_choice(text, names)].second;
}

}  // namespace outbox::values
