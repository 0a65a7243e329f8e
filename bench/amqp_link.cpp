#include "bench/amqp_link.h"

#include <array>
#include <charconv>
#include <ctime>
#include <stdexcept>

#include "publisher/amqp/rabbitmq.h"

namespace outbox::bench {
namespace {

constexpr timeval kPatience{.tv_sec = 120};

int close_politely(amqp_connection_state_t connection) {
  amqp_connection_close(connection, AMQP_REPLY_SUCCESS);
  return amqp_destroy_connection(connection);
}

amqp_table_entry_t text_header(std::string_view name, std::string_view value) {
  return {to_amqp(name), {AMQP_FIELD_KIND_UTF8, {.bytes = to_amqp(value)}}};
}

}  // namespace

std::pair<std::uint64_t, std::int64_t> read_stamp(std::string_view body) {
  constexpr std::size_t kBeforeNumber = 6;
  constexpr std::size_t kBetween = 7;
  std::pair<std::uint64_t, std::int64_t> stamp;
  const auto* after = std::from_chars(body.begin() + kBeforeNumber, body.end(), stamp.first).ptr;
  std::from_chars(after + kBetween, body.end(), stamp.second);
  return stamp;
}

AmqpLink::AmqpLink(std::string url) : connection_(amqp_new_connection(), close_politely) {
  amqp_connection_info where{};
  auto* socket = amqp_tcp_socket_new(connection_.get());
  if (amqp_parse_url(url.data(), &where) != 0 || amqp_socket_open(socket, where.host, where.port) != 0) {
    throw std::runtime_error("cannot reach the broker");
  }
  amqp_login(connection_.get(), where.vhost, 0, AMQP_DEFAULT_FRAME_SIZE, 0, AMQP_SASL_METHOD_PLAIN, where.user,
             where.password);
  amqp_channel_open(connection_.get(), kChannel);
  amqp_confirm_select(connection_.get(), kChannel);
  check("log in");
}

void AmqpLink::check(const char* action) {
  if (amqp_get_rpc_reply(connection_.get()).reply_type != AMQP_RESPONSE_NORMAL)
    throw std::runtime_error(std::string{"cannot "} + action);
}

void AmqpLink::publish(const EventRow& row) {
  std::array headers{text_header("aggregate_type", "order"), text_header("aggregate_id", row.aggregate_id),
                     text_header("outbox_lsn", "0/16B374D8"), text_header("outbox_bucket", "13"),
                     amqp_table_entry_t{to_amqp("outbox_seq"), {AMQP_FIELD_KIND_I64, {.i64 = 0}}}};
  const amqp_basic_properties_t properties{._flags = AMQP_BASIC_CONTENT_TYPE_FLAG | AMQP_BASIC_HEADERS_FLAG |
                                                     AMQP_BASIC_DELIVERY_MODE_FLAG | AMQP_BASIC_MESSAGE_ID_FLAG |
                                                     AMQP_BASIC_TIMESTAMP_FLAG | AMQP_BASIC_TYPE_FLAG,
                                           .content_type = to_amqp("application/json"),
                                           .headers = {headers.size(), headers.data()},
                                           .delivery_mode = AMQP_DELIVERY_PERSISTENT,
                                           .message_id = to_amqp(row.id),
                                           .timestamp = static_cast<std::uint64_t>(std::time(nullptr)),
                                           .type = to_amqp("placed")};
  if (amqp_basic_publish(connection_.get(), kChannel, to_amqp("outbox"), to_amqp("order.placed"), 1, 0, &properties,
                         to_amqp(row.payload)) != 0) {
    throw std::runtime_error("cannot publish");
  }
  unconfirmed_.insert(unconfirmed_.end(), ++published_);
}

void AmqpLink::await_confirms(std::size_t outstanding) {
  while (unconfirmed_.size() > outstanding) {
    amqp_maybe_release_buffers(connection_.get());
    amqp_frame_t frame{};
    if (amqp_simple_wait_frame_noblock(connection_.get(), &frame, &kPatience) != 0 ||
        frame.payload.method.id != AMQP_BASIC_ACK_METHOD) {
      throw std::runtime_error("the broker did not confirm");
    }
    const auto& ack = *static_cast<const amqp_basic_ack_t*>(frame.payload.method.decoded);
    unconfirmed_.erase(ack.multiple != 0 ? unconfirmed_.begin() : unconfirmed_.lower_bound(ack.delivery_tag),
                       unconfirmed_.upper_bound(ack.delivery_tag));
  }
}

void AmqpLink::subscribe(const std::string& queue) {
  amqp_basic_consume(connection_.get(), kChannel, to_amqp(queue), amqp_empty_bytes, 0, 1, 0, amqp_empty_table);
  check("subscribe");
}

void AmqpLink::subscribe_one_at_a_time(const std::string& queue) {
  amqp_basic_qos(connection_.get(), kChannel, 0, 1, 0);
  amqp_basic_consume(connection_.get(), kChannel, to_amqp(queue), amqp_empty_bytes, 0, 0, 0, amqp_empty_table);
  check("subscribe");
}

void AmqpLink::acknowledge() { amqp_basic_ack(connection_.get(), kChannel, last_tag_, 0); }

std::pair<std::uint64_t, std::int64_t> AmqpLink::receive() {
  amqp_maybe_release_buffers(connection_.get());
  amqp_envelope_t envelope{};
  if (amqp_consume_message(connection_.get(), &envelope, &kPatience, 0).reply_type != AMQP_RESPONSE_NORMAL) {
    throw std::runtime_error("a message did not arrive");
  }
  const auto stamp = read_stamp(from_amqp(envelope.message.body));
  last_tag_ = envelope.delivery_tag;
  amqp_destroy_envelope(&envelope);
  return stamp;
}

}  // namespace outbox::bench
