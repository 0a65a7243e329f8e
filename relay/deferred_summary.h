#pragma once

#include <unordered_map>

#include "base/deferral.h"

namespace outbox {

struct DeferredLimits {
  std::int64_t events = 1'000'000;
  Bytes bytes = mebibytes(1024);
};

/// What the pipeline knows of the deferred events as a whole, for the life of one stream: how many there are, and which
/// ordering keys have any. It counts those that are still on their way to the database.
class DeferredSummary {
 public:
  /// Unless it is `in_use`, nothing is deferred, and the database is never asked.
  DeferredSummary(DeferredLimits limits, bool strict_order, bool in_use)
      : limits_(limits), strict_order_(strict_order), in_use_(in_use), loaded_(!in_use) {}

  /// Until then, a new event might overtake a deferred one of its key, and the limits cannot be applied.
  [[nodiscard]] bool is_loaded() const { return loaded_; }
  [[nodiscard]] bool must_wait(OrderingKey key) const { return keys_.contains(key); }

  /// Why `event` cannot be deferred now; empty if it can.
  [[nodiscard]] std::string refusal_of(const Event& event) const;
  void admit(const Event& event, OrderingKey key);
  /// A deferred event is to be removed with the next batch.
  void note_removal(OrderingKey key);

  [[nodiscard]] Instant due() const;
  /// Adds to a batch that has its additions. Each call is followed by absorb(), with null if the batch failed.
  void add_work(DeferredWork& work, Instant now);
  void absorb(DeferredAnswer* answer, Instant now);

  [[nodiscard]] std::int64_t count() const { return stored_.events; }

 private:
  DeferredLimits limits_;
  bool strict_order_;
  bool in_use_;
  bool loaded_;

  Tally stored_;
  Tally unwritten_;
  Instant counted_at_;
  KeySet keys_;  ///< Empty without strict order. A key that an operator has cleared stays until its next event passes.
  std::unordered_map<OrderingKey, int> unwritten_by_key_;
  std::vector<OrderingKey> removed_keys_;

  /// What the running batch carries.
  struct Asked {
    std::vector<OrderingKey> added_keys;
    Tally added;
    std::vector<OrderingKey> removed_keys;
  };
  std::optional<Asked> asked_;
};

}  // namespace outbox
