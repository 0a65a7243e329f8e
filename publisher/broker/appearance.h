#pragma once

#include "publisher/destination.h"

namespace outbox {

/// The message under AMQP 0-9-1's names for its parts.
[[nodiscard]] Rehearsal as_consumers_see(const Message& message);

/// Throws InvalidEvent, naming --max-message-size.
void require_body_within(Bytes limit, const Message& message);

}  // namespace outbox
