#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "publisher/amqp/topology.h"
#include "publisher/destination.h"

namespace outbox {

struct ExchangesConfig : TopologyConfig {
  std::set<std::optional<std::string>> exchanges;  ///< Nothing stands for those that rows choose.
  std::vector<std::string> only_queues;            ///< With any, messages go straight to these.
};

/// The destination that is one or more exchanges of a RabbitMQ broker.
[[nodiscard]] std::unique_ptr<Destination> make_exchanges(ExchangesConfig config);

}  // namespace outbox
