#include "publisher/http/encoded_event.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/error.h"
#include "base/text.h"
#include "publisher/http/attributes.h"

namespace outbox {
namespace {

/// Few servers take even this much, and they answer in ways that do not blame the event.
constexpr std::size_t kLargestHead = 64 << 10;

std::string structured_body(const Message& message) {
  constexpr std::size_t kUsualExtensions = 128;
  std::string body;
  body.reserve(message.body.size() + kUsualExtensions);
  body = message.body.substr(0, message.body.size() - 1);  // without the closing brace
  for_each_extension(message, [&](std::string_view name, const HeaderValue& value) {
    body.append(",\"").append(name).append("\":");
    const auto* text = std::get_if<std::string>(&value.content);
    text != nullptr ? append_json_string(body, *text) : void(body += header_json(value));
  });
  body += '}';
  return body;
}

std::string content_type_of(const Message& message) {
  if (message.content_type.empty()) return "application/octet-stream";  // or the library would call it a form
  if (!is_header_value(message.content_type) || message.content_type.find('/') == std::string::npos)
    throw InvalidEvent{fmt::format("its content type, {}, is not a media type", cite(message.content_type))};
  // The receiver would read the body as the event, and disregard the attributes.
  if (message.format == Format::cloudevents_binary &&
      lowercase(trim(message.content_type)).starts_with("application/cloudevents"))
    throw InvalidEvent{"its content type says that it is a CloudEvent already, which needs --format raw"};
  return message.content_type;
}

HttpHeaders headers_of(const Message& message) {
  const bool is_raw = message.format == Format::raw;
  HttpHeaders headers{{"Content-Type", content_type_of(message)}};
  const auto add = [&](std::string_view name, std::string_view text) {
    if (!is_utf8(text)) throw InvalidEvent{fmt::format("its {} is not UTF-8", name)};
    headers.emplace_back(fmt::format("{}-{}", is_raw ? "event" : "ce", name), percent_encoded(text));
  };
  if (is_raw) headers.emplace_back("Idempotency-Key", percent_encoded(message.id));
  if (is_raw && !message.type.empty()) add("type", message.type);
  if (is_raw && message.time) add("time", format_time(*message.time));
  for (const auto& [name, text] : message.context) add(name, text);
  for_each_extension(message, [&](std::string_view name, const HeaderValue& value) { add(name, header_text(value)); });
  return headers;
}

void require_small_head(const EncodedEvent& event) {
  auto size = event.request.url.size();
  for (const auto* headers : {&event.headers, &event.request.headers}) {
    for (const auto& [name, value] : *headers) size += name.size() + value.size();
  }
  if (size <= kLargestHead) return;
  throw InvalidEvent{fmt::format("its URL and HTTP headers would have {} bytes, and {} are allowed{}", size,
                                 kLargestHead,
                                 event.headers.empty() ? "" : "; --format cloudevents puts its headers in the body")};
}

/// Clients and servers take these out of a path, the last with the segment before it. Encoding does not stop them.
auto count_vanishing_segments(std::string_view url) {
  return std::ranges::count_if(split(url.substr(0, url.find('?')), '/'), [](std::string_view segment) {
    return segment.empty() || segment == "." || segment == "..";
  });
}

}  // namespace

EncodedEvent encode_event(Ticket ticket, const Message& message, const EndpointConfig& config) {
  const auto require_room = [&](std::size_t size) {
    if (size <= config.max_request_size.count) return;
    throw InvalidEvent{fmt::format("its request would have at least {} bytes, and --http-max-request-size allows {}",
                                   size, config.max_request_size.count)};
  };
  require_room(message.body.size());
  const auto& url = message.request.url;
  if (!url.empty() && count_vanishing_segments(url) != count_vanishing_segments(config.url))
    throw InvalidEvent{R"(a value for the path of --http-url is empty, "." or "..", which would lead to another path)"};
  const bool is_structured = message.format == Format::cloudevents;
  EncodedEvent event{.ticket = ticket,
                     .key = message.ordering_key,
                     .id = message.id,
                     .headers = is_structured ? HttpHeaders{} : headers_of(message),
                     .body = is_structured ? structured_body(message) : std::string{message.body},
                     .is_second_hand = message.is_second_hand,
                     .request = message.request};
  require_small_head(event);
  require_room(event.body.size() + (config.batch > 1 ? 2 : 0));
  return event;
}

HttpRequest make_request(std::span<const EncodedEvent> events, const EndpointConfig& config) {
  const auto& first = events.front();
  HttpRequest request{.url = first.request.url.empty() ? config.url : first.request.url, .headers = first.headers};
  if (request.headers.empty()) {
    request.headers = {{"Content-Type", config.batch == 1 ? "application/cloudevents+json; charset=utf-8"
                                                          : "application/cloudevents-batch+json; charset=utf-8"}};
  }
  request.headers.insert(request.headers.end(), first.request.headers.begin(), first.request.headers.end());
  if (config.batch == 1) {
    request.body = first.body;
    return request;
  }
  std::size_t size = 1;
  for (const auto& event : events) size += event.body.size() + 1;
  request.body.reserve(size);
  for (const auto& event : events) (request.body += request.body.empty() ? '[' : ',') += event.body;
  request.body += ']';
  return request;
}

}  // namespace outbox
