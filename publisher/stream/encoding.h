#pragma once

#include <optional>
#include <string_view>

#include "base/message.h"
#include "publisher/stream/outgoing.h"
#include "publisher/stream/stamp.h"

// A stream holds messages in the format of AMQP 1.0. The broker does not look at one until it converts it for a
// consumer of AMQP 0-9-1, and then closes that consumer's connection over anything that it did not expect.
namespace outbox::stream {

/// What differs between brokers.
struct Dialect {
  bool is_before_3_13 = false;
  bool has_filters = true;
  Bytes frame_size = kUsualFrameSize;
};

/// Replaces the content of `entry`. Throws InvalidEvent.
void encode(const Message& message, const std::optional<Stamp>& stamp, const Dialect& dialect, Bytes largest_body,
            Entry& entry);

/// Nothing unless encode() was given one. `bytes` may be anyone's.
[[nodiscard]] std::optional<Stamp> read_stamp(std::string_view bytes);

}  // namespace outbox::stream
