#pragma once

#include <optional>
#include <unordered_map>
#include <vector>

#include "base/set_aside.h"

namespace outbox {

/// Which ordering keys have events that are set aside, or on their way there, for the life of one stream.
///
/// It errs on one side only. A key that an operator has cleared stays until its next event has gone through the table,
/// or until there are so many such keys that all are read afresh.
class SetAsideKeys {
 public:
  /// Unless it `loads`, it knows only of this process's own events.
  explicit SetAsideKeys(bool loads) : is_loaded_(!loads), needs_reload_(loads) {}

  /// Until then, a new event might overtake one of its key.
  [[nodiscard]] bool is_loaded() const { return is_loaded_; }
  [[nodiscard]] KeyIndex::State of(OrderingKey key) const { return index_.of(key); }

  [[nodiscard]] bool has_unwritten(OrderingKey key) const { return unwritten_.contains(key); }

  void admit(const Addition& addition);
  void admit(const Revision& revision);

  /// Adds to a batch that has all its writes. Each call is followed by absorb(), with null if the batch failed.
  void add_work(SetAsideWork& work);
  void absorb(SetAsideAnswer* answer);

 private:
  /// What the running batch carries.
  struct Asked {
    std::vector<OrderingKey> written;
    std::vector<OrderingKey> about;
  };

  void note(OrderingKey key, Route route, Placement placement);

  bool is_loaded_;
  bool needs_reload_;
  KeyIndex index_;
  std::unordered_map<OrderingKey, int> unwritten_;
  std::optional<Asked> asked_;
};

}  // namespace outbox
