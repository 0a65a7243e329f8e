#pragma once

#include <optional>
#include <set>
#include <string>

#include "base/finding.h"
#include "publisher/amqp/topology.h"
#include "publisher/broker/address.h"

namespace outbox {

/// Logs in to each broker, tests the exchange unless rows choose theirs, and looks for the queues. Delivers
/// nothing and changes nothing. Blocks.
void check_broker(const BrokerConfig& config, const std::set<std::optional<std::string>>& exchanges,
                  const Subscribers& subscribers, Findings& findings);

}  // namespace outbox
