#pragma once

#include <memory>

#include "publisher/destination.h"
#include "publisher/stream/config.h"

namespace outbox::stream {

/// The destination that is one stream or super stream of a RabbitMQ broker.
[[nodiscard]] std::unique_ptr<Destination> make_stream(Config config);

}  // namespace outbox::stream
