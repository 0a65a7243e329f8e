#pragma once

#include <memory>

#include "publisher/destination.h"
#include "publisher/http/config.h"

namespace outbox {

/// The destination that is a URL, to which events are posted.
[[nodiscard]] std::unique_ptr<Destination> make_endpoint(EndpointConfig config);

}  // namespace outbox
