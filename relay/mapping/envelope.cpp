#include "relay/mapping/envelope.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"

namespace outbox {
namespace {

bool is_json_type(std::string_view content_type) {
  const auto type = lowercase(trim(split(content_type, ';').front()));
  return type.ends_with("/json") || type.ends_with("+json");
}

/// With its quotes. `json` is valid, and starts with the string.
std::size_t length_of_string(std::string_view json) {
  std::size_t end = 1;
  while (json[end] != '"') end += json[end] == '\\' ? 2 : 1;
  return end + 1;
}

}  // namespace

bool needs_base64(const Message& message, ColumnKind kind) {
  return kind == ColumnKind::bytes || !is_utf8(message.body);
}

// The payload is pasted in as it is. Parsing and printing it could round its numbers or reorder its members. Only a
// text column has to be checked, since PostgreSQL has validated a JSON one.
void append_body_as_json(const Message& message, ColumnKind kind, std::string& out) {
  if (!is_json_type(message.content_type)) {
    out += json_string(message.body);
  } else if (kind == ColumnKind::json || is_json(message.body)) {
    out += message.body;
  } else {
    throw InvalidEvent{
        fmt::format("its payload is not JSON, although its content type is {}", cite(message.content_type))};
  }
}

// The text is cut at its strings and not parsed into a document, so that all else stays as it was written.
Envelope::Envelope(std::string_view json) {
  json = trim(json);
  if (!is_json(json) || !nlohmann::json::accept(json)) {
    throw Error{Fault::config, "the value is not JSON",
                R"(put each template in double quotes, as in {"pattern": "{event_type}", "data": "{payload}"})"};
  }
  for (auto quote = json.find('"'); quote != std::string_view::npos; quote = json.find('"')) {
    const auto before = json.substr(0, quote);
    const auto string = json.substr(quote, length_of_string(json.substr(quote)));
    json.remove_prefix(before.size() + string.size());
    const auto text = nlohmann::json::parse(string).get<std::string>();
    const bool is_name = trim(json).starts_with(':');
    parts_.push_back({std::string{before},
                      {text, "--envelope", is_name ? Template::Need::required : Template::Need::optional},
                      !is_name && (text == "{payload}" || text == "{payload?}")});
  }
  tail_ = json;
}

Envelope Envelope::bound_to(const Scope& scope) const {
  auto bound = *this;
  for (auto& part : bound.parts_) part.text = part.text.bound_to(scope);
  return bound;
}

std::vector<const Template*> Envelope::templates() const {
  std::vector<const Template*> all;
  all.reserve(parts_.size());
  for (const auto& part : parts_) all.push_back(&part.text);
  return all;
}

void Envelope::wrap(Message& message, std::optional<ColumnKind> payload, RowValues& values, std::string& buffer) const {
  buffer.clear();
  for (const auto& part : parts_) {
    buffer += part.before;
    if (!part.is_payload) {
      const auto text = part.text.render(values);
      if (text && !is_utf8(*text))
        throw InvalidEvent{fmt::format("{} in its envelope would not be UTF-8", cite(part.text.text()))};
      buffer += text ? json_string(*text) : "null";
    } else if (!payload) {
      buffer += "null";
    } else if (needs_base64(message, *payload)) {
      buffer += json_string(to_base64(message.body));
    } else {
      append_body_as_json(message, *payload, buffer);
    }
  }
  buffer += tail_;
  message.body = buffer;
  message.content_type = "application/json";
}

}  // namespace outbox
