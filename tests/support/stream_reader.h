#pragma once

#include <cstdint>
#include <string>

#include "tests/support/recipient.h"

namespace outbox::test {

// Reads the sandbox's stream as a consumer of AMQP 0-9-1 does, so the broker has to decode every message.
class StreamReader final : public Recipient {
 public:
  static constexpr const char* kStream = "outbox";

  explicit StreamReader(Sandbox& sandbox) : sandbox_(sandbox) {}

  int port() const override;
  Strings flags(int via) const override;
  Strings small_limit() const override { return {"--max-message-size", "2000"}; }
  bool stores_once() const override { return true; }
  // Without the header x-stream-offset. It adds a message of its own to find the end.
  Messages take_all() override;
  void mark(const std::string& id) override;

 private:
  Sandbox& sandbox_;
  std::int64_t next_offset_ = 0;
};

}  // namespace outbox::test
