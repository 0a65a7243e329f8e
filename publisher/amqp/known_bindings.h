#pragma once

#include <algorithm>
#include <set>
#include <string>

#include "base/destination_record.h"

namespace outbox {

/// The bindings that `init` has made for a slot. AMQP cannot list them, so only this tells a dry run, or a user who may
/// not bind, whether one is new. The constructor and save() block, and throw Error.
class KnownBindings {
 public:
  explicit KnownBindings(const DestinationRecord& record) : record_(record) {
    const auto items = record_.read(kSubject);
    known_.insert(items.begin(), items.end());
  }

  [[nodiscard]] bool has(const std::string& queue, const std::string& exchange, const std::string& pattern) const {
    return known_.contains(item(queue, exchange, pattern));
  }
  [[nodiscard]] bool has_any_of(const std::string& queue) const {
    const auto next = known_.lower_bound(queue + '\n');
    return next != known_.end() && next->starts_with(queue + '\n');
  }

  void add(const std::string& queue, const std::string& exchange, const std::string& pattern) {
    if (!has(queue, exchange, pattern)) added_.push_back(item(queue, exchange, pattern));
  }
  void save() const {
    if (!added_.empty()) record_.extend(kSubject, added_);
  }

 private:
  static constexpr const char* kSubject = "bindings";

  static std::string item(const std::string& queue, const std::string& exchange, const std::string& pattern) {
    return queue + '\n' + exchange + '\n' + pattern;
  }

  const DestinationRecord& record_;
  std::set<std::string> known_;
  DestinationRecord::List added_;
};

}  // namespace outbox
