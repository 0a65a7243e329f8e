#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"

namespace outbox {

struct BrokerAddress {
  bool tls = false;
  std::string user = "guest";
  std::string password = "guest";
  bool names_user = false;  ///< Otherwise the two above are defaults.
  std::string host = "localhost";
  std::uint16_t port = 5672;
  std::string vhost = "/";

  /// Reads amqp[s]://[user[:password]@]host[:port][/vhost]. Throws an Error that repeats nothing of the URL.
  /// The library's parser is no use here: it takes a trailing slash for the empty vhost and refuses non-ASCII escapes.
  [[nodiscard]] static BrokerAddress parse(std::string_view url);

  /// Without the credentials.
  [[nodiscard]] std::string str() const;
};

/// Files are read again for every connection, so secrets can be rotated under a running relay.
struct BrokerConfig {
  std::vector<BrokerAddress> addresses;  ///< Tried in turn. Never empty.
  std::string client_name = "outbox-relay";
  std::string password_file;
  std::string ca_file;  ///< The system's roots if empty.
  std::string cert_file;
  std::string key_file;
  Duration heartbeat = 10s;
  Duration confirm_timeout = 30s;
  Bytes max_message_size = mebibytes(16);
};

}  // namespace outbox
