#pragma once

#include <functional>
#include <string>
#include <vector>

namespace outbox {

/// The names of a destination's partitions, in the order in which a hash chooses among them.
using Partitions = std::vector<std::string>;

/// Which partitions each destination had when a slot first used it. Both calls block, and throw Error. The defaults
/// remember nothing.
struct PartitionRecord {
  /// Empty if none are recorded.
  std::function<Partitions(const std::string& destination)> read = [](const std::string&) { return Partitions{}; };
  /// Never replaces what is recorded.
  std::function<void(const std::string& destination, const Partitions&)> write = [](const std::string&,
                                                                                    const Partitions&) {};
};

}  // namespace outbox
