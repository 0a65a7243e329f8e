#pragma once

#include <optional>
#include <string>

#include "base/event.h"
#include "base/message.h"

namespace outbox {

/// Besides letters and digits, what a URI reference may hold.
inline constexpr std::string_view kUriPunctuation = "-._~:/?#[]@!$&'()*+,;=%";

/// Percent-encodes what no URI may hold, and leaves a URI as it is.
[[nodiscard]] std::string escape_for_uri(std::string_view text);

/// The attributes that a raw message does not show.
struct CloudEventContext {
  std::string source;
  std::optional<Timestamp> time;
};

// Both turn a raw message into a CloudEvent 1.0, and throw InvalidEvent if it cannot be one.

/// The body becomes `envelope`, which must outlive the message. `payload` is unset for NULL.
void to_structured_cloudevent(Message& message, const CloudEventContext& context, std::optional<ColumnKind> payload,
                              std::string& envelope);

/// Without a prefix, the attributes go in Message::context and not in headers.
void to_binary_cloudevent(Message& message, const CloudEventContext& context, const std::string& header_prefix);

}  // namespace outbox
