#pragma once

#include <algorithm>
#include <vector>

#include "base/event.h"

namespace outbox {

/// How many of a key's unwanted routes are offered again before a later event of that key goes.
inline constexpr std::size_t kMostOffers = 32;

/// What is set aside of each ordering key, in about 20 bytes for each. A hash map would take 70 MB for a million.
class KeyIndex {
 public:
  struct State {
    bool is_blocked = false;  ///< Every later event of the key has to wait.
    std::vector<Route> unwanted;
  };

  /// One for each key that is blocked, and for each unwanted route of a key.
  [[nodiscard]] std::size_t size() const { return size_; }

  [[nodiscard]] State of(OrderingKey key) const {
    State state;
    if (shards_.empty()) return state;
    for (const auto& mark : std::ranges::equal_range(shards_[key % kShards], key, {}, &Mark::key)) {
      if (mark.route == kBlocked) return {.is_blocked = true};
      state.unwanted.push_back(mark.route);
    }
    return state;
  }

  /// A key with too many unwanted routes counts as blocked. That is safe, since the table knows better.
  void add(OrderingKey key, Route route, bool is_unwanted) {
    const auto known = of(key);
    if (known.is_blocked || (is_unwanted && std::ranges::count(known.unwanted, route) > 0)) return;
    ++size_;
    shards_.resize(kShards);
    auto& shard = shards_[key % kShards];
    if (shard.size() == shard.capacity()) shard.reserve(shard.size() * 5 / 4 + 1);
    shard.insert(std::ranges::upper_bound(shard, key, {}, &Mark::key),
                 {key, is_unwanted && known.unwanted.size() < kMostOffers ? route : kBlocked});
  }

  void erase(OrderingKey key) {
    if (shards_.empty()) return;
    auto& shard = shards_[key % kShards];
    const auto marks = std::ranges::equal_range(shard, key, {}, &Mark::key);
    size_ -= marks.size();
    shard.erase(marks.begin(), marks.end());
  }

 private:
  static constexpr std::size_t kShards = 4093;
  static constexpr Route kBlocked = ~Route{0};

  struct Mark {
    OrderingKey key;
    Route route;
  };

  std::vector<std::vector<Mark>> shards_;  ///< Each is sorted by key. There are none until the first add().
  std::size_t size_ = 0;
};

}  // namespace outbox
