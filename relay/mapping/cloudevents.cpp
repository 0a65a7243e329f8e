#include "relay/mapping/cloudevents.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/text.h"

namespace outbox {
namespace {

using ContextAttributes = std::vector<std::pair<std::string_view, std::string>>;

ContextAttributes attributes_of(const Message& message, const CloudEventsConfig& config,
                                std::optional<Timestamp> time) {
  if (message.type.empty()) throw InvalidEvent{"its event_type is NULL or empty, and a CloudEvent needs a type"};
  const std::string aggregate_id{message.text_header("aggregate_id")};
  ContextAttributes attributes{{"specversion", "1.0"},
                               {"id", message.id},
                               {"source", config.source},
                               {"type", message.type},
                               {"subject", aggregate_id},
                               {"time", time ? format_time(*time) : ""},
                               {"partitionkey", aggregate_id},
                               {"traceparent", std::string{message.text_header("traceparent")}},
                               {"tracestate", std::string{message.text_header("tracestate")}}};
  // The specification allows no empty attribute.
  std::erase_if(attributes, [](const auto& attribute) { return attribute.second.empty(); });
  return attributes;
}

bool is_json_type(std::string_view content_type) {
  const auto type = lowercase(trim(split(content_type, ';').front()));
  return type.ends_with("/json") || type.ends_with("+json");
}

/// The payload is pasted in as it is. Parsing and printing it could round its numbers or reorder its members. Only a
/// text column has to be checked, since PostgreSQL has validated a JSON one.
void append_data(const Message& message, ColumnKind kind, std::string& envelope) {
  if (kind == ColumnKind::bytes || !is_utf8(message.body)) {
    envelope.append(R"(,"data_base64":")").append(to_base64(message.body)) += '"';
  } else if (!is_json_type(message.content_type)) {
    envelope.append(R"(,"data":)").append(json_string(message.body));
  } else if (kind == ColumnKind::json || is_json(message.body)) {
    envelope.append(R"(,"data":)").append(message.body);
  } else {
    throw InvalidEvent{
        fmt::format("its payload is not JSON, although its content type is {}", cite(message.content_type))};
  }
}

}  // namespace

void to_structured_cloudevent(Message& message, const CloudEventsConfig& config, std::optional<Timestamp> time,
                              std::optional<ColumnKind> payload, std::string& envelope) {
  auto attributes = attributes_of(message, config, time);
  if (payload && !message.content_type.empty()) attributes.emplace_back("datacontenttype", message.content_type);
  envelope.clear();
  for (const auto& [name, value] : attributes) {
    if (!is_utf8(value)) throw InvalidEvent{fmt::format("its CloudEvents {} would not be UTF-8", name)};
    envelope += fmt::format(R"({}"{}":{})", envelope.empty() ? '{' : ',', name, json_string(value));
  }
  if (payload) append_data(message, *payload, envelope);
  envelope += '}';
  message.body = envelope;
  message.content_type = "application/cloudevents+json";
}

void to_binary_cloudevent(Message& message, const CloudEventsConfig& config, std::optional<Timestamp> time) {
  for (auto& [attribute, value] : attributes_of(message, config, time)) {
    auto name = config.header_prefix + std::string{attribute};
    // A row may already carry the attribute, as long as it agrees.
    if (std::ranges::find(message.headers, name, &Header::name) == message.headers.end()) {
      message.headers.push_back({std::move(name), {std::move(value)}});
    } else if (message.text_header(name) != value) {
      throw InvalidEvent{fmt::format("its header {} contradicts the one that the relay sets", cite(name))};
    }
  }
}

}  // namespace outbox
