#pragma once

#include <cstdint>
#include <future>
#include <string>

#include "tests/support/system.h"

namespace outbox::bench {

/// Speaks just enough AMQP on loopback to take one publisher's messages, confirm them and throw them away.
class StandIn {
 public:
  enum class Confirms {
    at_once,
    when_stalled,  ///< Only once the publisher has stopped sending, so that its window is always as full as it gets.
  };

  explicit StandIn(Confirms confirms);
  ~StandIn();
  StandIn(const StandIn&) = delete;
  StandIn& operator=(const StandIn&) = delete;

  [[nodiscard]] std::string url() const { return "amqp://127.0.0.1:" + std::to_string(port_); }

  /// Waits for the publisher to leave. Throws unless the bodies were numbered 1, 2, 3 and so on.
  [[nodiscard]] std::uint64_t received() { return session_.get(); }

 private:
  test::Descriptor listener_;
  int port_ = 0;
  std::future<std::uint64_t> session_;
};

}  // namespace outbox::bench
