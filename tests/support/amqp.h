#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "tests/support/message.h"
#include "tests/support/wait.h"

struct amqp_connection_state_t_;

namespace outbox::test {

// Where to start in a queue that is a stream.
struct StreamStart {
  std::int64_t offset = 0;
  std::string filter;  // with one, only the chunks that may have that filter value are sent
};

// A connection that reads one existing queue, for one thread. It removes only the messages that it hands out.
// Errors are thrown, and leave it unusable.
class Consumer {
 public:
  Consumer(std::string url, std::string queue, std::optional<StreamStart> start = {});
  Consumer(const Consumer&) = delete;
  ~Consumer();

  // Messages waiting in the queue. Those fetched ahead by next() or take() are not counted.
  std::size_t depth();
  // Nothing if `timeout` passes first.
  std::optional<Message> next(Duration timeout);
  // Throws if they stop coming.
  Messages take(std::size_t count);
  // Turns down the last message that it handed out. It must be the only one since the last call.
  void reject(bool requeue);
  // Leaves all that it has handed out unacknowledged, as a crash does.
  void forget() { last_tag_ = 0; }

 private:
  void check(const std::string& action);

  std::unique_ptr<amqp_connection_state_t_, int (*)(amqp_connection_state_t_*)> connection_;
  std::string queue_;
  std::optional<StreamStart> start_;
  bool consuming_ = false;
  std::uint64_t last_tag_ = 0;
};

}  // namespace outbox::test
