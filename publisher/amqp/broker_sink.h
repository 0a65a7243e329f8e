#pragma once

#include <memory>

#include "base/sink.h"
#include "publisher/amqp/address.h"

namespace outbox {

/// The Sink for RabbitMQ. It connects, and reconnects with back-off, by itself.
[[nodiscard]] std::unique_ptr<Sink> make_broker_sink(BrokerConfig config);

}  // namespace outbox
