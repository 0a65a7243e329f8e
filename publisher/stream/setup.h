#pragma once

#include "publisher/destination.h"
#include "publisher/stream/config.h"

namespace outbox::stream {

/// See Destination::declare().
void declare_stream(const Config& config, const Destination::Report& report);

/// Where the same broker speaks AMQP: as given, or else at the usual port of a host that has the usual one for streams.
[[nodiscard]] std::vector<BrokerAddress> amqp_addresses_of(const Config& config);

}  // namespace outbox::stream
