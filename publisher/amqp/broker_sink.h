#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/sink.h"
#include "publisher/broker/address.h"

namespace outbox {

/// The Sink for RabbitMQ. It connects, and reconnects with back-off, by itself.
/// `exchange` is unset if rows choose theirs. If they do not, a missing exchange is no fault of any one message.
[[nodiscard]] std::unique_ptr<Sink> make_broker_sink(BrokerConfig config, std::optional<std::string> exchange);

}  // namespace outbox
