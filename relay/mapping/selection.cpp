// The part of Mapping that says which events a command takes, and for which queues.
#include <algorithm>

#include "relay/mapping/mapping.h"
#include "relay/mapping/topic.h"

namespace outbox {

std::optional<bool> Mapping::has_topic(const Event& event, std::span<const std::string> patterns) {
  const auto key = routing_key(event);
  if (!key) return std::nullopt;
  return std::ranges::any_of(patterns, [&](const std::string& pattern) { return matches_topic(pattern, *key); });
}

std::optional<bool> Mapping::matches(const Event& event) {
  const auto& bound = bind(event);
  if (bound.table != nullptr && !bound.table->is_chosen) return false;
  if (bound.config->matches.empty()) return true;
  const auto has_values = [&](const std::map<std::size_t, std::vector<std::string>>& by_column) {
    return std::ranges::all_of(by_column, [&](const auto& wanted) {
      const auto value = text_of(event.row, wanted.first);
      return value && std::ranges::find(wanted.second, *value) != wanted.second.end();
    });
  };
  if (bound.binding) return bound.binding->is_wanted && has_values(bound.binding->wanted);
  std::map<std::size_t, std::vector<std::string>> by_own_name;
  for (const auto& [name, value] : bound.config->matches) {
    const auto column = find_column(*bound.layout, name);
    if (!column) return std::nullopt;
    by_own_name[*column].push_back(value);
  }
  return has_values(by_own_name);
}

std::optional<std::vector<std::uint16_t>> Mapping::queues_for(const Event& event) {
  if (configs_.general.to_queues.empty()) return std::nullopt;
  std::vector<std::uint16_t> queues;
  for (std::uint16_t index = 0; const auto& [name, patterns] : configs_.general.to_queues) {
    const auto is_wanted = has_topic(event, patterns);
    if (!is_wanted) return std::vector{index};  // it may be, so it goes on to be reported as invalid
    if (*is_wanted) queues.push_back(index);
    ++index;
  }
  return queues;
}

}  // namespace outbox
