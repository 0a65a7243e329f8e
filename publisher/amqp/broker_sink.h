#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>

#include "base/sink.h"
#include "publisher/broker/address.h"

namespace outbox {

/// The Sink for RabbitMQ. It connects, and reconnects with back-off, by itself.
/// `exchange` is unset if rows choose theirs. If they do not, a missing exchange is no fault of any one message.
/// A message that is addressed to one of the `partitioned` queues goes by way of that one's exchange.
[[nodiscard]] std::unique_ptr<Sink> make_broker_sink(BrokerConfig config, std::optional<std::string> exchange,
                                                     std::set<std::string> partitioned = {});

}  // namespace outbox
