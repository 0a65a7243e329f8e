#pragma once

#include "tests/simulation/stream_log.h"

namespace outbox::simulation {

/// The real StreamSink, over a link to `log` that is slow, stalls and breaks.
[[nodiscard]] std::unique_ptr<WatchedSink> make_stream_sink(World& world, std::deque<StreamLog>& partitions);

}  // namespace outbox::simulation
