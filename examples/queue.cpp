#include "queue.h"

#if __has_include(<rabbitmq-c/amqp.h>)
#include <rabbitmq-c/amqp.h>
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp.h>
#include <amqp_tcp_socket.h>
#endif

#include <span>
#include <stdexcept>

namespace shop {
namespace {

constexpr amqp_channel_t kChannel = 1;
constexpr int kHeartbeatSeconds = 60;
// A crash counts as a delivery of every open message. With one, a message that crashes us takes no others with it.
// And in a partition, no later message is handled before one that is tried again. It counts for each subscription.
constexpr std::uint16_t kPrefetch = 1;
// Of the argument that says where to start in a stream, and of the header that gives a message's place in it.
constexpr const char* kOffsetName = "x-stream-offset";

void require(int status, const std::string& action) {
  if (status != AMQP_STATUS_OK) throw std::runtime_error("cannot " + action + ": " + amqp_error_string2(status));
}

std::string text(amqp_bytes_t bytes) { return {static_cast<const char*>(bytes.bytes), bytes.len}; }

}  // namespace

Queue::Queue(std::string url, const std::vector<Subscription>& subscriptions)
    : connection_(amqp_new_connection(), amqp_destroy_connection) {
  auto* connection = connection_.get();
  amqp_connection_info broker{};
  require(amqp_parse_url(url.data(), &broker), "read the broker's URL");
  if (broker.ssl != 0) throw std::runtime_error("this example does not speak TLS");
  require(amqp_socket_open(amqp_tcp_socket_new(connection), broker.host, broker.port), "reach RabbitMQ");
  const char* vhost = *broker.vhost == '\0' ? "/" : broker.vhost;  // as the relay reads a trailing slash
  const amqp_rpc_reply_t login = amqp_login(connection, vhost, 0, AMQP_DEFAULT_FRAME_SIZE, kHeartbeatSeconds,
                                            AMQP_SASL_METHOD_PLAIN, broker.user, broker.password);
  if (login.reply_type != AMQP_RESPONSE_NORMAL) throw std::runtime_error("cannot log in to RabbitMQ");
  amqp_channel_open(connection, kChannel);
  require_reply("open a channel");
  amqp_basic_qos(connection, kChannel, 0, kPrefetch, /*global=*/0);
  require_reply("set the prefetch");
  for (const Subscription& subscription : subscriptions) subscribe(subscription);
}

void Queue::subscribe(const Subscription& subscription) {
  const auto& [name, offset, priority] = subscription;
  amqp_table_entry_t argument{amqp_cstring_bytes("x-priority"), {AMQP_FIELD_KIND_I32, {.i32 = priority}}};
  if (offset) argument = {amqp_cstring_bytes(kOffsetName), {AMQP_FIELD_KIND_I64, {.i64 = *offset}}};
  amqp_basic_consume(connection_.get(), kChannel, amqp_cstring_bytes(name.c_str()), amqp_empty_bytes, /*no_local=*/0,
                     /*no_ack=*/0, /*exclusive=*/0, {1, &argument});
  require_reply("consume from the queue " + name);
}

std::optional<Delivery> Queue::next(std::chrono::microseconds timeout) {
  amqp_maybe_release_buffers(connection_.get());
  const timeval limit{timeout.count() / std::micro::den, timeout.count() % std::micro::den};
  amqp_envelope_t envelope;
  const amqp_rpc_reply_t reply = amqp_consume_message(connection_.get(), &envelope, &limit, 0);
  if (reply.reply_type != AMQP_RESPONSE_NORMAL) {
    if (reply.library_error == AMQP_STATUS_TIMEOUT) return std::nullopt;
    throw std::runtime_error("RabbitMQ ended the subscription");
  }
  const std::unique_ptr<amqp_envelope_t, decltype(&amqp_destroy_envelope)> owner(&envelope, amqp_destroy_envelope);
  const amqp_basic_properties_t& properties = envelope.message.properties;
  Delivery delivery{envelope.delivery_tag, "", "", text(envelope.message.body), ""};
  if ((properties._flags & AMQP_BASIC_MESSAGE_ID_FLAG) != 0) delivery.id = text(properties.message_id);
  if ((properties._flags & AMQP_BASIC_TYPE_FLAG) != 0) delivery.type = text(properties.type);
  const int headers = (properties._flags & AMQP_BASIC_HEADERS_FLAG) != 0 ? properties.headers.num_entries : 0;
  for (const auto& header : std::span{properties.headers.entries, static_cast<std::size_t>(headers)}) {
    if (text(header.key) == kOffsetName) delivery.offset = header.value.value.i64;
    if (text(header.key) == "aggregate_id" && header.value.kind == AMQP_FIELD_KIND_UTF8)
      delivery.aggregate_id = text(header.value.value.bytes);
  }
  return delivery;
}

void Queue::acknowledge(const Delivery& delivery) {
  require(amqp_basic_ack(connection_.get(), kChannel, delivery.tag, /*multiple=*/0), "acknowledge");
}

void Queue::retry(const Delivery& delivery) {
  // Not basic.nack, which does not count towards the delivery limit from RabbitMQ 4.3.
  require(amqp_basic_reject(connection_.get(), kChannel, delivery.tag, /*requeue=*/1), "reject");
}

void Queue::require_reply(const std::string& action) {
  if (amqp_get_rpc_reply(connection_.get()).reply_type != AMQP_RESPONSE_NORMAL) {
    throw std::runtime_error("cannot " + action);
  }
}

}  // namespace shop
