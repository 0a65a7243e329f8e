#include "tests/support/amqp.h"

#if __has_include(<rabbitmq-c/amqp.h>)
#include <rabbitmq-c/amqp.h>
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp.h>
#include <amqp_tcp_socket.h>
#endif

#include <array>
#include <charconv>
#include <span>
#include <stdexcept>
#include <tuple>
#include <utility>

#include "tests/support/json.h"

namespace outbox::test {
namespace {

constexpr amqp_channel_t kChannel = 1;
constexpr std::uint16_t kPrefetch = 2000;
constexpr std::uint64_t kAckEvery = kPrefetch / 4;

std::string text(amqp_bytes_t bytes) { return {static_cast<const char*>(bytes.bytes), bytes.len}; }

timeval to_timeval(Duration duration) { return {duration.count() / 1000, duration.count() % 1000 * 1000}; }

std::span<amqp_table_entry_t> entries(const amqp_table_t& table) {
  return {table.entries, static_cast<std::size_t>(table.num_entries)};
}

std::string json(const amqp_field_value_t& field) {
  const auto& value = field.value;
  std::string items;
  const auto add = [&items](const std::string& item) { items += (items.empty() ? "" : ",") + item; };
  switch (field.kind) {
    case AMQP_FIELD_KIND_VOID: return "null";
    case AMQP_FIELD_KIND_BOOLEAN: return value.boolean != 0 ? "true" : "false";
    case AMQP_FIELD_KIND_I32: return std::to_string(value.i32);
    case AMQP_FIELD_KIND_I64: return std::to_string(value.i64);
    case AMQP_FIELD_KIND_TIMESTAMP: return std::to_string(value.u64);
    case AMQP_FIELD_KIND_UTF8: return json_string(text(value.bytes));
    case AMQP_FIELD_KIND_BYTES: return text(value.bytes);
    case AMQP_FIELD_KIND_F64: {
      std::array<char, 32> digits{};
      return {digits.data(), std::to_chars(digits.begin(), digits.end(), value.f64).ptr};
    }
    case AMQP_FIELD_KIND_ARRAY:
      for (int i = 0; i < value.array.num_entries; ++i) add(json(value.array.entries[i]));
      return "[" + items + "]";
    case AMQP_FIELD_KIND_TABLE:
      for (const auto& entry : entries(value.table)) add(json_string(text(entry.key)) + ":" + json(entry.value));
      return "{" + items + "}";
    default: throw std::runtime_error(std::string("unexpected AMQP field type ") + static_cast<char>(field.kind));
  }
}

Message to_message(const amqp_envelope_t& envelope) {
  Message message{text(envelope.exchange), text(envelope.routing_key), {}, {}, text(envelope.message.body)};
  const amqp_basic_properties_t& from = envelope.message.properties;
  const auto has = [&from](int flag) { return (from._flags & static_cast<amqp_flags_t>(flag)) != 0; };
  for (const auto& [flag, name, bytes] : {
           std::tuple{AMQP_BASIC_APP_ID_FLAG, "app_id", &from.app_id},
           {AMQP_BASIC_CONTENT_ENCODING_FLAG, "content_encoding", &from.content_encoding},
           {AMQP_BASIC_CONTENT_TYPE_FLAG, "content_type", &from.content_type},
           {AMQP_BASIC_CORRELATION_ID_FLAG, "correlation_id", &from.correlation_id},
           {AMQP_BASIC_EXPIRATION_FLAG, "expiration", &from.expiration},
           {AMQP_BASIC_MESSAGE_ID_FLAG, "message_id", &from.message_id},
           {AMQP_BASIC_REPLY_TO_FLAG, "reply_to", &from.reply_to},
           {AMQP_BASIC_TYPE_FLAG, "type", &from.type},
           {AMQP_BASIC_USER_ID_FLAG, "user_id", &from.user_id},
       }) {
    if (has(flag)) message.properties[name] = text(*bytes);
  }
  if (has(AMQP_BASIC_DELIVERY_MODE_FLAG)) message.properties["delivery_mode"] = std::to_string(from.delivery_mode);
  if (has(AMQP_BASIC_PRIORITY_FLAG)) message.properties["priority"] = std::to_string(from.priority);
  if (has(AMQP_BASIC_TIMESTAMP_FLAG)) message.properties["timestamp"] = std::to_string(from.timestamp);
  if (!has(AMQP_BASIC_HEADERS_FLAG)) return message;
  for (const auto& [name, field] : entries(from.headers)) {
    const bool is_text = field.kind == AMQP_FIELD_KIND_UTF8;
    message.headers[text(name)] = {static_cast<char>(field.kind), is_text ? text(field.value.bytes) : json(field)};
  }
  return message;
}

}  // namespace

Consumer::Consumer(std::string url, std::string queue, std::optional<StreamStart> start)
    : connection_(amqp_new_connection(), amqp_destroy_connection), queue_(std::move(queue)), start_(std::move(start)) {
  auto* connection = connection_.get();
  const timeval patience = to_timeval(kPatience);
  amqp_connection_info info{};
  if (amqp_parse_url(url.data(), &info) != AMQP_STATUS_OK ||
      amqp_socket_open(amqp_tcp_socket_new(connection), info.host, info.port) != AMQP_STATUS_OK ||
      amqp_login(connection, info.vhost, 0, AMQP_DEFAULT_FRAME_SIZE, 0, AMQP_SASL_METHOD_PLAIN, info.user,
                 info.password)
              .reply_type != AMQP_RESPONSE_NORMAL) {
    throw std::runtime_error("cannot connect to RabbitMQ to read " + queue_);
  }
  amqp_set_rpc_timeout(connection, &patience);
  amqp_channel_open(connection, kChannel);
  check("open a channel for");
}

Consumer::~Consumer() {
  if (last_tag_ % kAckEvery != 0) amqp_basic_ack(connection_.get(), kChannel, last_tag_, 1);
  // Once the channel has closed, the queue has taken the acks and has its other messages back.
  amqp_channel_close(connection_.get(), kChannel, AMQP_REPLY_SUCCESS);
  amqp_connection_close(connection_.get(), AMQP_REPLY_SUCCESS);
}

std::size_t Consumer::depth() {
  const auto* reply = amqp_queue_declare(connection_.get(), kChannel, amqp_cstring_bytes(queue_.c_str()),
                                         /*passive=*/1, 0, 0, 0, amqp_empty_table);
  check("find");
  return reply->message_count;
}

std::optional<Message> Consumer::next(Duration timeout) {
  auto* connection = connection_.get();
  if (!std::exchange(consuming_, true)) {
    amqp_basic_qos(connection, kChannel, 0, kPrefetch, 0);
    std::vector<amqp_table_entry_t> arguments;
    if (start_)
      arguments.push_back({amqp_cstring_bytes("x-stream-offset"), {AMQP_FIELD_KIND_I64, {.i64 = start_->offset}}});
    if (start_ && !start_->filter.empty()) {
      arguments.push_back({amqp_cstring_bytes("x-stream-filter"),
                           {AMQP_FIELD_KIND_UTF8, {.bytes = amqp_cstring_bytes(start_->filter.c_str())}}});
    }
    amqp_basic_consume(connection, kChannel, amqp_cstring_bytes(queue_.c_str()), amqp_empty_bytes, 0, 0, 0,
                       {static_cast<int>(arguments.size()), arguments.data()});
    check("consume from");
  }
  amqp_maybe_release_buffers(connection);
  amqp_envelope_t envelope;
  const timeval limit = to_timeval(timeout);
  const amqp_rpc_reply_t reply = amqp_consume_message(connection, &envelope, &limit, 0);
  if (reply.reply_type != AMQP_RESPONSE_NORMAL) {
    if (reply.library_error == AMQP_STATUS_TIMEOUT) return std::nullopt;
    throw std::runtime_error("reading " + queue_ + ": " + amqp_error_string2(reply.library_error));
  }
  const std::unique_ptr<amqp_envelope_t, decltype(&amqp_destroy_envelope)> owner(&envelope, amqp_destroy_envelope);
  last_tag_ = envelope.delivery_tag;
  if (last_tag_ % kAckEvery == 0) amqp_basic_ack(connection, kChannel, last_tag_, 1);
  return to_message(envelope);
}

Messages Consumer::take(std::size_t count) {
  Messages messages;
  while (messages.size() < count) {
    auto message = next(kPatience);
    if (!message) {
      throw std::runtime_error(queue_ + " gave " + std::to_string(messages.size()) + " of " + std::to_string(count));
    }
    messages.push_back(std::move(*message));
  }
  return messages;
}

void Consumer::reject(bool requeue) {
  amqp_basic_reject(connection_.get(), kChannel, std::exchange(last_tag_, 0), requeue ? 1 : 0);
}

void Consumer::check(const std::string& action) {
  const amqp_rpc_reply_t reply = amqp_get_rpc_reply(connection_.get());
  if (reply.reply_type == AMQP_RESPONSE_NORMAL) return;
  std::string failure = "cannot " + action + " queue " + queue_;
  if (reply.reply_type == AMQP_RESPONSE_SERVER_EXCEPTION && reply.reply.id == AMQP_CHANNEL_CLOSE_METHOD)
    failure += ": " + text(static_cast<const amqp_channel_close_t*>(reply.reply.decoded)->reply_text);
  throw std::runtime_error(failure);
}

}  // namespace outbox::test
