#pragma once

#include <set>
#include <string>
#include <vector>

#include "publisher/broker/address.h"

namespace outbox {

/// Looks up the names of --to-queue, and gives those that are partitioned queues. Blocks. Throws Error if the broker
/// says that it lacks one, or if events that were sent there could reach the wrong partition.
[[nodiscard]] std::set<std::string> look_up_chosen_queues(const BrokerConfig& config,
                                                          const std::vector<std::string>& names);

}  // namespace outbox
