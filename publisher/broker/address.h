#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/units.h"

namespace outbox {

inline constexpr Bytes kPreferredFrameSize{131'072};

struct BrokerAddress {
  enum class Login { any, password, certificate };

  /// The query of the URL, in RabbitMQ's own parameters. What is set here beats BrokerConfig for this address.
  struct Options {
    std::optional<Duration> heartbeat;  ///< 0 asks for none, which is not served.
    Duration connection_timeout = 5s;
    Bytes frame_size = kPreferredFrameSize;
    std::string ca_file;
    std::string cert_file;
    std::string key_file;
    Login login = Login::any;
  };

  bool tls = false;
  std::string user = "guest";
  std::string password = "guest";
  bool names_user = false;  ///< Otherwise the two above are defaults.
  std::string host = "localhost";
  std::uint16_t port = 5672;
  std::string vhost = "/";
  Options options;

  /// Reads amqp[s]://[user[:password]@]host[:port][/vhost][?query]. Throws an Error that repeats no value of the URL.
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

  /// These settings, with what the URL of `address` says of them.
  [[nodiscard]] BrokerConfig at(const BrokerAddress& address) const;
};

}  // namespace outbox
