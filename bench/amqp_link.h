#pragma once

#include <cstdint>
#include <memory>
#include <set>
#include <string>
#include <string_view>

struct amqp_connection_state_t_;

namespace outbox::bench {

struct EventRow {
  std::string id;
  std::string aggregate_id;
  std::string payload;
};

/// A plain rabbitmq-c connection, used as its manual shows. For one thread. Failures throw.
class AmqpLink {
 public:
  explicit AmqpLink(std::string url);

  /// Sends the message that the relay would, with confirms on.
  void publish(const EventRow& row);
  /// Reads confirms until at most `outstanding` are missing.
  void await_confirms(std::size_t outstanding);
  [[nodiscard]] std::uint64_t published() const { return published_; }

  void subscribe(const std::string& queue);
  /// As a consumer that keeps the order does: it gets the next message only once it has acknowledged the last.
  void subscribe_one_at_a_time(const std::string& queue);
  void acknowledge();
  /// The number in the next message's body, and the moment that follows it, if any.
  [[nodiscard]] std::pair<std::uint64_t, std::int64_t> receive();

 private:
  void check(const char* action);

  std::unique_ptr<amqp_connection_state_t_, int (*)(amqp_connection_state_t_*)> connection_;
  std::uint64_t published_ = 0;
  std::uint64_t last_tag_ = 0;
  std::set<std::uint64_t> unconfirmed_;
};

/// Every body starts with {"n": NUMBER, "t": NUMBER. Bytea bodies are padded after that.
[[nodiscard]] std::pair<std::uint64_t, std::int64_t> read_stamp(std::string_view body);

}  // namespace outbox::bench
