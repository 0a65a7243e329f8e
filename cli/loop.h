#pragma once

#include <functional>

#include "relay/pipeline.h"

namespace outbox {

/// The main loop: turns the pipeline until it is complete or stopped. `after_turn` may add to the wait.
Pipeline::Status drive(Pipeline& pipeline, const std::function<void(Instant, Wait&)>& after_turn = {});

/// The same loop for Pipeline::close(), which has a deadline of its own. Gives the position that was last reported.
Lsn drive_to_close(Pipeline& pipeline);

}  // namespace outbox
