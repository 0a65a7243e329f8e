#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

struct amqp_connection_state_t_;

namespace shop {

struct Delivery {
  std::uint64_t tag;
  std::string id;  // empty if the message has none, as is the type
  std::string type;
  std::string body;
  std::int64_t offset = 0;  // its place, if it is from a stream
};

// A subscription to one RabbitMQ queue. Errors are thrown, and leave it unusable. The broker takes back any delivery
// that is still open when the connection ends.
class Queue {
 public:
  // With an `offset`, the queue is a stream, and is read from there on.
  Queue(std::string url, const std::string& name, std::optional<std::int64_t> offset = {});

  // Nothing if `timeout` passes first.
  std::optional<Delivery> next(std::chrono::microseconds timeout);
  void acknowledge(const Delivery& delivery);
  // Has it delivered again, until the queue's delivery limit makes it a dead letter.
  void retry(const Delivery& delivery);

 private:
  void require_reply(const std::string& action);

  std::unique_ptr<amqp_connection_state_t_, int (*)(amqp_connection_state_t_*)> connection_;
};

}  // namespace shop
