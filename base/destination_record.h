#pragma once

#include <functional>
#include <string>
#include <vector>

namespace outbox {

/// What a slot's record keeps about its destination, because that cannot be asked: a list for each subject. Both calls
/// block, and throw Error. The defaults remember nothing.
struct DestinationRecord {
  using List = std::vector<std::string>;

  std::function<List(const std::string& subject)> read = [](const std::string&) { return List{}; };
  /// Adds the items to the end, unless it has them all.
  std::function<void(const std::string& subject, const List&)> extend = [](const std::string&, const List&) {};
};

}  // namespace outbox
