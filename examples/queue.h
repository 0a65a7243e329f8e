#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

struct amqp_connection_state_t_;

namespace shop {

struct Delivery {
  std::uint64_t tag;
  std::string id;  // empty if the message has none, as is the type
  std::string type;
  std::string body;
  std::string aggregate_id;
  std::int64_t offset = 0;  // its place, if it is from a stream
};

struct Subscription {
  std::string queue;
  std::optional<std::int64_t> offset = {};  // with one, the queue is a stream, and is read from there on
  std::int32_t priority = 0;                // from RabbitMQ 4, a partition goes to the subscriber with the highest
};

// Reads one or more RabbitMQ queues. Errors are thrown, and leave it unusable. The broker takes back any delivery that
// is still open when the connection ends.
class Queue {
 public:
  Queue(std::string url, const std::vector<Subscription>& subscriptions);

  // Nothing if `timeout` passes first.
  std::optional<Delivery> next(std::chrono::microseconds timeout);
  void acknowledge(const Delivery& delivery);
  // Has it delivered again, until the queue's delivery limit makes it a dead letter. A partition has none.
  void retry(const Delivery& delivery);

 private:
  void subscribe(const Subscription& subscription);
  void require_reply(const std::string& action);

  std::unique_ptr<amqp_connection_state_t_, int (*)(amqp_connection_state_t_*)> connection_;
};

}  // namespace shop
