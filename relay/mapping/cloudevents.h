#pragma once

#include <optional>
#include <string>

#include "base/event.h"
#include "base/message.h"

namespace outbox {

enum class Format { raw, cloudevents, cloudevents_binary };

struct CloudEventsConfig {
  std::string source;
  std::string header_prefix = "cloudEvents_";
};

// Both turn a raw message into a CloudEvent 1.0, and throw InvalidEvent if it cannot be one.

/// The body becomes `envelope`, which must outlive the message. `payload` is unset for NULL.
void to_structured_cloudevent(Message& message, const CloudEventsConfig& config, std::optional<Timestamp> time,
                              std::optional<ColumnKind> payload, std::string& envelope);

void to_binary_cloudevent(Message& message, const CloudEventsConfig& config, std::optional<Timestamp> time);

}  // namespace outbox
