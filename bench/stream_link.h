#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <string>

#include "bench/amqp_link.h"

namespace outbox::stream {
class Connection;
}

namespace outbox::bench {

/// The same as AmqpLink, for the stream "bench". There is no other client of its protocol in C++, so this uses the
/// relay's connection and encoding, and none of its decisions.
class StreamLink {
 public:
  explicit StreamLink(const std::string& url);
  StreamLink(const StreamLink&) = delete;
  ~StreamLink();

  /// Under a name, so that the broker looks for repeats. It leaves at once, unless many are unconfirmed.
  void publish(const EventRow& row);
  void await_confirms(std::size_t outstanding);

  void subscribe(const std::string& stream);
  [[nodiscard]] std::pair<std::uint64_t, std::int64_t> receive();

 private:
  std::unique_ptr<stream::Connection> connection_;
  std::uint64_t published_ = 0;
  std::uint64_t confirmed_ = 0;
  std::deque<std::pair<std::uint64_t, std::int64_t>> received_;
};

}  // namespace outbox::bench
