#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/destination_record.h"
#include "publisher/amqp/partitioned_queue.h"
#include "publisher/broker/address.h"
#include "publisher/destination.h"

// What `init` declares over AMQP. Both block, tell `report` of each step, and throw Error.
namespace outbox {

inline constexpr std::string_view kDeadLetterSuffix = ".dead";

struct QueueBinding {
  enum class Owner { relay, consumer };

  std::string queue;
  std::string pattern;
  Owner owner = Owner::relay;  ///< Who declares the queue.
};

struct Subscribers {
  std::vector<QueueBinding> queues;
  std::vector<PartitionedQueue> partitioned;

  [[nodiscard]] bool empty() const { return queues.empty() && partitioned.empty(); }
};

struct TopologyConfig {
  BrokerConfig broker;
  Subscribers subscribers;
  DestinationRecord record;
  bool is_dry_run = false;  ///< It only tells what it would change.
};

/// Whether a queue that exists is as `init` makes it, but its dead-letter queue is gone. False if the user may not
/// look.
[[nodiscard]] bool lacks_dead_letter_queue(Declarer& declarer, const std::string& queue);

/// Declares `exchange` (durable, topic) and the queues (quorum, with a dead-letter queue) unless they exist, and binds
/// them. What exists is left as it is, and a consumer's queue is only bound.
void declare_topology(const TopologyConfig& config, const std::optional<std::string>& exchange,
                      const Destination::Report& report);

/// Declares and binds what a super stream lacks. `arguments` are for a partition that is new.
void declare_super_stream(const BrokerConfig& config, const std::string& name,
                          const std::vector<std::string>& partitions, const HeaderTable& arguments,
                          const Destination::Report& report);

}  // namespace outbox
