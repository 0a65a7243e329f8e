#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/units.h"

namespace outbox {

inline constexpr std::size_t kLongestAmqpName = 255;
inline constexpr Bytes kPreferredFrameSize{131'072};

/// How the URLs of one of RabbitMQ's protocols are written.
struct BrokerProtocol {
  std::string_view scheme;
  std::string_view tls_scheme;
  std::uint16_t port;
  std::uint16_t tls_port;
};

inline constexpr BrokerProtocol kAmqpProtocol{"amqp", "amqps", 5672, 5671};
inline constexpr BrokerProtocol kStreamProtocol{"rabbitmq-stream", "rabbitmq-stream+tls", 5552, 5551};

struct BrokerAddress {
  enum class Login { any, password, certificate };

  /// The query of the URL, in RabbitMQ's own parameters. What is set here beats BrokerConfig for this address.
  struct Options {
    std::optional<Duration> heartbeat;  ///< 0 asks for none, which is not served.
    Duration connection_timeout = 5s;
    std::optional<Bytes> frame_size;
    std::string ca_file;
    std::string cert_file;
    std::string key_file;
    Login login = Login::any;
  };

  BrokerProtocol protocol = kAmqpProtocol;
  bool tls = false;
  std::string user = "guest";
  std::string password = "guest";
  bool names_user = false;  ///< Otherwise the two above are defaults.
  std::string host = "localhost";
  std::uint16_t port = kAmqpProtocol.port;
  std::string vhost = "/";
  Options options;

  /// Reads scheme://[user[:password]@]host[:port][/vhost][?query]. Throws an Error that repeats no value of the URL.
  /// The library's parser is no use here: it takes a trailing slash for the empty vhost and refuses non-ASCII escapes.
  [[nodiscard]] static BrokerAddress parse(std::string_view url, const BrokerProtocol& protocol = kAmqpProtocol);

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
  /// The ways to log in there, the preferred one first.
  [[nodiscard]] std::vector<BrokerAddress::Login> logins(const BrokerAddress& address) const;
  /// Throws Error if its file cannot be read.
  [[nodiscard]] std::string password(const BrokerAddress& address) const;
};

/// Calls `connect` with the index of each address, from `first` on, until one succeeds. If all fail, throws the failure
/// most likely to pass: one node that refuses the login must not stop the relay while another is merely down.
template <typename Connect>
[[nodiscard]] auto try_in_turn(const BrokerConfig& config, std::size_t first, const Connect& connect) {
  std::optional<Error> failure;
  for (std::size_t tried = 0; tried < config.addresses.size(); ++tried) {
    try {
      return connect((first + tried) % config.addresses.size());
    } catch (const Error& error) {
      if (!failure || failure->fault() != Fault::temporary) failure = error;
    }
  }
  throw Error{failure.value()};
}

}  // namespace outbox
