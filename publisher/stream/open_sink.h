#pragma once

#include <memory>

#include "base/sink.h"
#include "publisher/stream/config.h"

namespace outbox::stream {

/// The Sink for a stream or a super stream. It asks the broker which of the two the name is, until it has an answer.
[[nodiscard]] std::unique_ptr<Sink> make_sink(Config config);

}  // namespace outbox::stream
