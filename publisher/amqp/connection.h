#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/error.h"
#include "publisher/amqp/rabbitmq.h"
#include "publisher/broker/address.h"
#include "publisher/broker/tls.h"

namespace outbox {

/// A channel.close or connection.close from the broker.
struct Closure {
  std::uint16_t code = 0;
  std::string text;
  bool whole_connection = false;

  [[nodiscard]] static std::optional<Closure> from(const amqp_method_t& method);
};

/// A logged-in connection with one open channel. For one thread at a time. Failures throw Error.
class BrokerConnection {
 public:
  /// Blocks for a bounded time, apart from name resolution.
  BrokerConnection(const BrokerAddress& address, const BrokerConfig& general);
  /// Says goodbye if that can be done at once.
  ~BrokerConnection();
  BrokerConnection(const BrokerConnection&) = delete;
  BrokerConnection& operator=(const BrokerConnection&) = delete;

  /// See try_in_turn().
  [[nodiscard]] static std::unique_ptr<BrokerConnection> open(const BrokerConfig& config, std::size_t first = 0);

  [[nodiscard]] amqp_connection_state_t get() const { return state_.get(); }
  [[nodiscard]] int socket() const { return amqp_get_sockfd(get()); }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] std::size_t index() const { return index_; }

  /// Looks at the answer to the library call just made. If the broker refused by closing the channel, opens it again
  /// and gives the refusal.
  [[nodiscard]] std::optional<Closure> refusal();

  /// What the broker would say to a publish there, which delivers nothing. The channel then serves no real one.
  [[nodiscard]] std::optional<Closure> refusal_of_a_publish(const std::string& exchange);

  /// The cause and remedy, if the broker says that it has no such exchange.
  [[nodiscard]] std::optional<Error> missing_exchange(const std::string& name);
  [[nodiscard]] Error no_such_exchange(const std::string& name) const;

  /// Turns confirms on and the library's timers off. From then on the library never writes, so nothing blocks: the
  /// caller sends through write_some(), heartbeats too, at the interval returned.
  [[nodiscard]] Duration start_publishing();

  /// Closes the channel and opens another. Blocks for a bounded time.
  void renew_channel();

  /// How many bytes the socket took. What it did not take must be offered again.
  [[nodiscard]] std::size_t write_some(std::string_view bytes);

  /// The next whole frame, if there is one. It is valid until the next call.
  [[nodiscard]] std::optional<amqp_frame_t> read_frame();

  /// A goodbye in the middle of a frame would be garbage, and a broker that is gone is not worth waiting for.
  void skip_goodbye() { polite_ = false; }

 private:
  /// With neither, the broker does not offer the mechanism.
  struct Login {
    bool accepted = false;
    std::optional<Error> refusal;
  };

  void open_socket(const BrokerAddress& address, const BrokerConfig& config);
  [[nodiscard]] Login log_in(const BrokerAddress& address, const BrokerConfig& config, amqp_sasl_method_enum mechanism);
  void open_channel();
  [[noreturn]] void fail(std::string_view cause);

  std::string name_;
  std::size_t index_ = 0;
  TlsSession tls_;
  std::unique_ptr<amqp_connection_state_t_, decltype(&amqp_destroy_connection)> state_;
  std::optional<Duration> heartbeat_;
  bool polite_ = true;
};

}  // namespace outbox
