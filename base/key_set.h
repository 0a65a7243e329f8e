#pragma once

#include <algorithm>
#include <cstdint>
#include <string_view>
#include <vector>

namespace outbox {

/// FNV-1a. Unlike std::hash it is the same in every build, so it can be stored. Pass one result on to hash more text.
[[nodiscard]] constexpr std::uint64_t stable_hash(std::string_view text, std::uint64_t hash = 0xCBF29CE484222325) {
  constexpr std::uint64_t kPrime = 0x100000001B3;
  for (const char byte : text) hash = (hash ^ static_cast<unsigned char>(byte)) * kPrime;
  return (hash ^ 0x100U) * kPrime;  // ends the text, so that "a", "bc" differs from "ab", "c"
}

/// A set of hashes in about 12 bytes for each. std::unordered_set would take 40 MB for a million.
class KeySet {
 public:
  [[nodiscard]] bool contains(std::uint64_t key) const {
    return !shards_.empty() && std::ranges::binary_search(shards_[key % kShards], key);
  }

  void insert(std::uint64_t key) {
    shards_.resize(kShards);
    auto& shard = shards_[key % kShards];
    const auto place = std::ranges::lower_bound(shard, key);
    if (place == shard.end() || *place != key) shard.insert(place, key);
  }

  void erase(std::uint64_t key) {
    if (contains(key)) shards_[key % kShards].erase(std::ranges::lower_bound(shards_[key % kShards], key));
  }

 private:
  static constexpr std::size_t kShards = 4093;

  std::vector<std::vector<std::uint64_t>> shards_;  ///< Each is sorted. There are none until the first insert.
};

}  // namespace outbox
