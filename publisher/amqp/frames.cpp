#include "publisher/amqp/frames.h"

#include <fmt/core.h>

#include "base/big_endian.h"
#include "base/error.h"
#include "base/text.h"
#include "publisher/broker/appearance.h"

namespace outbox {
namespace {

constexpr std::size_t kFrameOverhead = 8;         // type, channel, length and end byte
constexpr std::size_t kContentHeaderPrefix = 12;  // class, weight and body size

/// Throws InvalidEvent, naming `what`, if `text` does not fit an AMQP short string.
amqp_bytes_t short_string(std::string_view what, std::string_view text) {
  constexpr std::size_t kLongest = 255;
  if (text.size() > kLongest) {
    throw InvalidEvent{fmt::format("its {} has {} bytes, and AMQP allows {}", what, text.size(), kLongest)};
  }
  return to_amqp(text);
}

void begin_frame(std::string& out, std::uint8_t type, amqp_channel_t channel, std::size_t length) {
  append_big_endian(out, type);
  append_big_endian(out, channel);
  append_big_endian(out, static_cast<std::uint32_t>(length));
}

void end_frame(std::string& out, std::string_view content) { out.append(content) += static_cast<char>(AMQP_FRAME_END); }

amqp_basic_properties_t properties_of(const Message& message, const AmqpTable& headers) {
  amqp_basic_properties_t properties{};
  properties._flags = AMQP_BASIC_DELIVERY_MODE_FLAG | AMQP_BASIC_HEADERS_FLAG;
  properties.delivery_mode = AMQP_DELIVERY_PERSISTENT;
  properties.headers = headers.get();
  const auto set = [&](amqp_flags_t flag, std::string_view name, std::string_view text) {
    if (!text.empty()) properties._flags |= flag;
    return short_string(name, text);
  };
  properties.message_id = set(AMQP_BASIC_MESSAGE_ID_FLAG, "message_id", message.id);
  properties.type = set(AMQP_BASIC_TYPE_FLAG, "type", message.type);
  properties.content_type = set(AMQP_BASIC_CONTENT_TYPE_FLAG, "content_type", message.content_type);
  properties.correlation_id = set(AMQP_BASIC_CORRELATION_ID_FLAG, "correlation_id", message.correlation_id);
  properties.reply_to = set(AMQP_BASIC_REPLY_TO_FLAG, "reply_to", message.reply_to);
  properties.content_encoding = set(AMQP_BASIC_CONTENT_ENCODING_FLAG, "content_encoding", message.content_encoding);
  properties.app_id = set(AMQP_BASIC_APP_ID_FLAG, "app_id", message.app_id);
  properties.expiration = set(AMQP_BASIC_EXPIRATION_FLAG, "expiration", message.expiration);
  if (!message.priority.empty()) {
    properties._flags |= AMQP_BASIC_PRIORITY_FLAG;
    properties.priority = parse_integer<std::uint8_t>(message.priority).value();
  }
  if (message.time) {
    properties._flags |= AMQP_BASIC_TIMESTAMP_FLAG;
    properties.timestamp = static_cast<std::uint64_t>(message.time->time_since_epoch() / 1s);
  }
  return properties;
}

}  // namespace

amqp_table_t AmqpTable::convert(const HeaderTable& headers) {
  // In a list, so that a nested table does not move the ones that point to it.
  auto& entries = tables_.emplace_back();
  entries.reserve(headers.size());
  for (const auto& header : headers)
    entries.push_back({short_string("header name", header.name), convert(header.value)});
  return {static_cast<int>(entries.size()), entries.data()};
}

amqp_field_value_t AmqpTable::convert(const HeaderValue& value) {
  const auto* content = &value.content;
  if (const auto* text = std::get_if<std::string>(content)) return {AMQP_FIELD_KIND_UTF8, {.bytes = to_amqp(*text)}};
  if (const auto* integer = std::get_if<std::int64_t>(content)) return {AMQP_FIELD_KIND_I64, {.i64 = *integer}};
  if (const auto* flag = std::get_if<bool>(content)) return {AMQP_FIELD_KIND_BOOLEAN, {.boolean = *flag ? 1 : 0}};
  if (const auto* real = std::get_if<double>(content)) return {AMQP_FIELD_KIND_F64, {.f64 = *real}};
  if (const auto* table = std::get_if<HeaderTable>(content)) return {AMQP_FIELD_KIND_TABLE, {.table = convert(*table)}};
  if (const auto* array = std::get_if<HeaderValue::Array>(content)) {
    auto& items = arrays_.emplace_back();
    for (const auto& item : *array) items.push_back(convert(item));
    return {AMQP_FIELD_KIND_ARRAY, {.array = {static_cast<int>(items.size()), items.data()}}};
  }
  return {AMQP_FIELD_KIND_VOID, {}};
}

FrameEncoder::FrameEncoder(Bytes frame_size, Bytes max_message_size)
    : frame_size_(frame_size.count), max_message_size_(max_message_size), scratch_(frame_size_ * 2, '\0') {}

void FrameEncoder::append_publish(const Message& message, std::string& out) {
  require_body_within(max_message_size_, message);
  amqp_basic_publish_t publish{.exchange = short_string("exchange", message.route.target),
                               .routing_key = short_string("routing key", message.route.topic),
                               // Or the broker would confirm and discard a message that no queue matches.
                               .mandatory = 1};
  const AmqpTable headers{message.headers};
  auto properties = properties_of(message, headers);

  // Both parts are encoded aside first, so that a message which does not fit leaves nothing in `out`.
  char* const method = scratch_.data();
  char* const header = method + frame_size_;
  const auto header_room = frame_size_ - kFrameOverhead - kContentHeaderPrefix;
  const int method_size = amqp_encode_method(AMQP_BASIC_PUBLISH_METHOD, &publish, {frame_size_, method});
  const int header_size = amqp_encode_properties(AMQP_BASIC_CLASS, &properties, {header_room, header});
  invariant(method_size > 0);
  if (header_size < 0) {
    throw InvalidEvent{fmt::format("its headers do not fit the broker's frame size of {} bytes", frame_size_)};
  }

  const auto body_room = frame_size_ - kFrameOverhead;
  if (message.body.size() > frame_size_) {  // growing by doubling would need up to three times a large body
    out.reserve(out.size() + 2 * frame_size_ + (message.body.size() / body_room + 1) * frame_size_);
  }
  begin_frame(out, AMQP_FRAME_METHOD, kChannel, sizeof(amqp_method_number_t) + static_cast<std::size_t>(method_size));
  append_big_endian(out, AMQP_BASIC_PUBLISH_METHOD);
  end_frame(out, {method, method + method_size});

  begin_frame(out, AMQP_FRAME_HEADER, kChannel, kContentHeaderPrefix + static_cast<std::size_t>(header_size));
  // The class, and a weight of 0.
  append_big_endian(out, std::uint32_t{AMQP_BASIC_CLASS} << 16U);
  append_big_endian(out, std::uint64_t{message.body.size()});
  end_frame(out, {header, header + header_size});

  for (std::size_t sent = 0; sent < message.body.size(); sent += body_room) {
    const auto part = message.body.substr(sent, body_room);
    begin_frame(out, AMQP_FRAME_BODY, kChannel, part.size());
    end_frame(out, part);
  }
}

void FrameEncoder::append_heartbeat(std::string& out) {
  begin_frame(out, AMQP_FRAME_HEARTBEAT, 0, 0);
  end_frame(out, {});
}

}  // namespace outbox
