#pragma once

// rabbitmq-c moved its headers in 0.12.
#if __has_include(<rabbitmq-c/amqp.h>)
#include <rabbitmq-c/amqp.h>
#include <rabbitmq-c/ssl_socket.h>
#include <rabbitmq-c/tcp_socket.h>
#else
#include <amqp.h>
#include <amqp_ssl_socket.h>
#include <amqp_tcp_socket.h>
#endif

#include <string_view>

namespace outbox {

inline constexpr amqp_channel_t kChannel = 1;

/// The library reads but never writes through these.
inline amqp_bytes_t to_amqp(std::string_view text) { return {text.size(), const_cast<char*>(text.data())}; }
inline std::string_view from_amqp(amqp_bytes_t bytes) { return {static_cast<const char*>(bytes.bytes), bytes.len}; }

}  // namespace outbox
