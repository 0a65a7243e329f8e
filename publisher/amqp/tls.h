#pragma once

#include <openssl/ssl.h>

#include <string>

#include "publisher/amqp/rabbitmq.h"
#include "publisher/broker/address.h"

namespace outbox {

/// What the handshake leaves behind. rabbitmq-c keeps its SSL object to itself, so a callback notes it here.
struct TlsSession {
  SSL* ssl = nullptr;     ///< Owned by the connection, and valid once the socket is open.
  std::string objection;  ///< Why either side refused the other's certificate.
};

/// Gives `connection` a TLS socket that verifies the broker's certificate and name. `session` must outlive it.
amqp_socket_t* new_tls_socket(amqp_connection_state_t connection, const BrokerAddress& address,
                              const BrokerConfig& config, TlsSession& session);

}  // namespace outbox
