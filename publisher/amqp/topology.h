#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "publisher/broker/address.h"

namespace outbox {

inline constexpr std::string_view kDeadLetterSuffix = ".dead";

struct QueueBinding {
  enum class Owner { relay, consumer };

  std::string queue;
  std::string pattern;
  Owner owner = Owner::relay;  ///< Who declares the queue.
};

/// Declares `exchange` (durable, topic) and the queues (quorum, with a dead-letter queue) unless they exist, and binds
/// them. What exists is left as it is, and a consumer's queue is only bound. Tells `report` of each step. Blocks;
/// throws Error.
void declare_topology(const BrokerConfig& config, const std::optional<std::string>& exchange,
                      const std::vector<QueueBinding>& bindings, const std::function<void(const std::string&)>& report);

/// Throws Error if the broker says that it lacks one of these queues. Blocks.
void require_queues(const BrokerConfig& config, const std::vector<std::string>& queues);

}  // namespace outbox
