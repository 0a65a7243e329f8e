#include "relay/mapping/cloudevents.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text.h"
#include "relay/mapping/envelope.h"

namespace outbox {
namespace {

ContextAttributes attributes_of(const Message& message, const CloudEventContext& context) {
  if (message.type.empty()) throw InvalidEvent{"its event_type is NULL or empty, and a CloudEvent needs a type"};
  if (context.source.empty()) throw InvalidEvent{"its --cloudevents-source is empty, and a CloudEvent needs one"};
  const std::string aggregate_id{message.text_header("aggregate_id")};
  ContextAttributes attributes{{"specversion", "1.0"},
                               {"id", message.id},
                               {"source", context.source},
                               {"type", message.type},
                               {"subject", aggregate_id},
                               {"time", context.time ? format_time(*context.time) : ""},
                               {"partitionkey", aggregate_id},
                               {"traceparent", std::string{message.text_header("traceparent")}},
                               {"tracestate", std::string{message.text_header("tracestate")}}};
  // The specification allows no empty attribute.
  std::erase_if(attributes, [](const auto& attribute) { return attribute.second.empty(); });
  return attributes;
}

void append_data(const Message& message, ColumnKind kind, std::string& envelope) {
  if (needs_base64(message, kind)) {
    envelope.append(R"(,"data_base64":")").append(to_base64(message.body)) += '"';
  } else {
    append_body_as_json(message, kind, envelope.append(R"(,"data":)"));
  }
}

}  // namespace

std::string escape_for_uri(std::string_view text) {
  std::string escaped;
  for (; !text.empty(); text.remove_prefix(1)) {
    const char letter = text.front();
    const bool is_allowed = letter == '%' ? text.size() > 2 && from_hex(text.substr(1, 2))
                                          : std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
                                                kUriPunctuation.find(letter) != std::string_view::npos;
    escaped += is_allowed ? std::string{letter} : fmt::format("%{:02X}", static_cast<unsigned char>(letter));
  }
  return escaped;
}

void to_structured_cloudevent(Message& message, const CloudEventContext& context, std::optional<ColumnKind> payload,
                              std::string& envelope) {
  auto attributes = attributes_of(message, context);
  if (payload && !message.content_type.empty()) attributes.emplace_back("datacontenttype", message.content_type);
  envelope.clear();
  for (const auto& [name, value] : attributes) {
    if (!is_utf8(value)) throw InvalidEvent{fmt::format("its CloudEvents {} would not be UTF-8", name)};
    envelope.append(envelope.empty() ? "{\"" : ",\"").append(name).append("\":");
    append_json_string(envelope, value);
  }
  if (payload) append_data(message, *payload, envelope);
  envelope += '}';
  message.body = envelope;
  message.content_type = "application/cloudevents+json";
}

void to_binary_cloudevent(Message& message, const CloudEventContext& context, const std::string& header_prefix) {
  if (header_prefix.empty()) {
    message.context = attributes_of(message, context);
    return;
  }
  for (auto& [attribute, value] : attributes_of(message, context)) {
    auto name = header_prefix + std::string{attribute};
    // A row may already carry the attribute, as long as it agrees.
    if (std::ranges::find(message.headers, name, &Header::name) == message.headers.end()) {
      message.headers.push_back({std::move(name), {std::move(value)}});
    } else if (message.text_header(name) != value) {
      throw InvalidEvent{fmt::format("its header {} contradicts the one that the relay sets", cite(name))};
    }
  }
}

}  // namespace outbox
