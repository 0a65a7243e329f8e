#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/message.h"
#include "base/timestamp.h"

namespace outbox {

using Attributes = std::vector<std::pair<std::string, std::string>>;

/// A W3C traceparent. The ids are lower-case hex.
struct TraceParent {
  std::string trace_id;
  std::string span_id;
  bool sampled = false;

  [[nodiscard]] static std::optional<TraceParent> parse(std::string_view text);
};

/// What a span says of where its message went.
struct SpanTarget {
  std::string name;  ///< May be empty.
  Attributes attributes;
};

/// The sending of one message, as a child of the span in which the application wrote the event.
struct Span {
  TraceParent parent;
  std::string trace_state;
  std::string name;
  Timestamp start;
  Timestamp end;
  Attributes attributes;

  /// Nothing unless the message has a valid traceparent that is sampled.
  [[nodiscard]] static std::optional<Span> for_message(const Message& message, SpanTarget target, Timestamp committed,
                                                       Timestamp confirmed);
};

/// An ExportTraceServiceRequest in OTLP's JSON encoding. Each span gets a random id.
[[nodiscard]] std::string to_otlp_json(std::span<const Span> spans, const Attributes& resource);

}  // namespace outbox
