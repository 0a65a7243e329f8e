#pragma once

#include <memory>

#include "base/sink.h"
#include "publisher/http/config.h"

namespace outbox {

/// Reads the files of the credentials, and throws Error if that fails. Later they are read off the main loop.
[[nodiscard]] std::unique_ptr<Sink> make_endpoint_sink(EndpointConfig config);

}  // namespace outbox
