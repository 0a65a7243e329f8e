#pragma once

#include "base/finding.h"
#include "publisher/amqp/address.h"

namespace outbox {

/// Logs in to each broker, and tests the exchange. Delivers nothing and changes nothing. Blocks.
void check_broker(const BrokerConfig& config, Findings& findings);

}  // namespace outbox
