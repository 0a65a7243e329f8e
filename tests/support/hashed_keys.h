#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace outbox::test {

// Keys, and the hash that RabbitMQ's stream client for Java 1.1.0 gives each.
inline const std::vector<std::pair<std::string, std::uint32_t>> kHashedKeys = {
    {"", 0xC6757D56},
    {"1", 0x91CF8AEE},
    {"42", 0xEAD13C0D},
    {"abc", 0xCB3BE711},
    {"order/42", 0xB56886E9},
    {"hello1", 0x10F9983A},
    {"0b6f3c1e-5a7d-4e29-8c44-91d2f07ab35e", 0x721F7F62},
    {"Zoë€", 0x35913898}};

// Inserts an event for each of those as its aggregate, with its index as the body.
inline std::string insert_hashed_keys() {
  std::string statements;
  for (std::size_t index = 0; index < kHashedKeys.size(); ++index) {
    statements.append("INSERT INTO outbox (aggregate_type, aggregate_id, event_type, payload) VALUES ('order', '")
        .append(kHashedKeys[index].first)
        .append("', 'placed', '" + std::to_string(index) + "');");
  }
  return statements;
}

// The indexes of the keys that belong in one of `count` partitions.
inline std::vector<int> hashed_into(std::uint32_t partition, std::uint32_t count) {
  std::vector<int> indexes;
  for (int index = 0; const auto& [key, hash] : kHashedKeys) {
    if (hash % count == partition) indexes.push_back(index);
    ++index;
  }
  return indexes;
}

}  // namespace outbox::test
