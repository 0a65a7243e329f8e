#pragma once

#include <optional>
#include <set>
#include <string>

#include "base/finding.h"
#include "publisher/broker/address.h"

namespace outbox {

/// Logs in to each broker, and tests the exchange unless rows choose theirs. Delivers nothing and changes nothing.
/// Blocks.
void check_broker(const BrokerConfig& config, const std::set<std::optional<std::string>>& exchanges,
                  Findings& findings);

}  // namespace outbox
