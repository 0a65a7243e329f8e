#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "tests/support/recipient.h"

namespace outbox::test {

// Reads the sandbox's stream as a consumer of AMQP 0-9-1 does, so the broker has to decode every message.
//
// The partitions of a super stream are merged by commit order, and each keeps its own order in that. So the result is
// in commit order only if every partition is. An aggregate that shows up in two partitions is an error.
class StreamReader final : public Recipient {
 public:
  static constexpr const char* kStream = "outbox";

  explicit StreamReader(Sandbox& sandbox) : sandbox_(sandbox) {}

  // Has `init` make it a super stream, with segments so small that they roll over.
  void partition(int count);
  // What `init` needs for that, on any version of the broker.
  Strings partitioning(int count) const;
  // For a super stream that was made otherwise.
  void expect_partitions(int count);

  int port() const override;
  Strings flags(int via) const override;
  Strings small_limit() const override { return {"--max-message-size", "2000"}; }
  bool stores_once() const override { return true; }
  // Without the header x-stream-offset. They add messages of their own to find the end.
  Messages take_all() override { return take(0); }
  Messages take(std::size_t count) override;
  std::vector<Messages> take_by_partition();
  void mark(const std::string& id) override;

 private:
  struct Place {
    std::string stream;
    std::int64_t next_offset = 0;
  };

  Messages read_on(Place& place);

  Sandbox& sandbox_;
  std::vector<Place> places_ = {{kStream}};
  std::map<std::string, std::string> homes_;  // of the aggregates
};

}  // namespace outbox::test
