#pragma once

#include <openssl/ssl.h>

#include <string>

#include "base/error.h"
#include "publisher/broker/address.h"

namespace outbox {

/// What the handshake leaves behind. rabbitmq-c keeps its SSL object to itself, so a callback notes it here.
struct TlsSession {
  SSL* ssl = nullptr;     ///< Owned by the connection, and valid once the socket is open.
  std::string objection;  ///< Why either side refused the other's certificate.

  /// Throws Error if there is an objection. `broker` is its name.
  void require_no_objection(const std::string& broker) const;
};

/// Makes `context` verify the broker's certificate and name, for one connection. `session` must outlive it.
void configure_tls(SSL_CTX* context, const BrokerAddress& address, const BrokerConfig& config, TlsSession& session);

}  // namespace outbox
