#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/finding.h"

// Several queues that share the events by their bucket, so that as many consumers can work at once:
//
//     exchange ─► NAME.partitions ─► NAME.0, NAME.1, ... ─► NAME.dead
//                        └─ a bucket without a binding ─► NAME.unrouted ─► NAME.unrouted and NAME.refuser
//
// The broker returns a message only if no queue at all takes it, so one whose partition is gone would be confirmed for
// the sake of another subscriber. NAME.refuser has it nacked instead, and the relay keeps it in order. Only a classic
// queue refuses from the first message on, and that is on one node, so NAME.unrouted keeps a copy as well.
namespace outbox {

class Declarer;

inline constexpr std::string_view kPartitionsSuffix = ".partitions";
inline constexpr std::size_t kUsualPartitions = 4;

struct PartitionedQueue {
  std::string name;
  std::vector<std::string> patterns;
  std::optional<std::size_t> partitions;  ///< Without it, one that exists keeps its number.
};

[[nodiscard]] inline std::string router_of(const std::string& name) { return name + std::string{kPartitionsSuffix}; }
[[nodiscard]] inline std::string refuser_of(const std::string& name) { return name + ".refuser"; }
/// The name of the partitioned queue that a queue of this name would be a partition of.
[[nodiscard]] std::optional<std::string> whole_of(const std::string& queue);

// These block.

/// The number that it has or is to get. Throws Error if it exists with another than is asked for.
[[nodiscard]] std::size_t count_partitions(Declarer& declarer, const PartitionedQueue& queue);

/// Declares whatever part it lacks, and binds it with one of its patterns. Throws Error.
void declare_partitions(Declarer& declarer, const PartitionedQueue& queue, const std::string& exchange,
                        const std::string& pattern);

void check_partitions(Declarer& declarer, const PartitionedQueue& queue, Findings& findings);

}  // namespace outbox
