#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace outbox {

struct ListenAddress {
  std::string host;  ///< Empty for every address, of both IPv4 and IPv6.
  std::uint16_t port = 0;

  [[nodiscard]] std::string str() const;
};

/// Answers GET and HEAD requests, one for each connection, on a thread of its own until it is destroyed.
class Listener {
 public:
  struct Page {
    int status = 200;
    std::string body;
    std::string_view content_type = "text/plain; charset=utf-8";
  };
  /// Is given the path without its query, and must not block.
  using Handler = std::function<Page(std::string_view path)>;

  /// Throws Error if it cannot listen.
  Listener(const ListenAddress& address, Handler handler);
  ~Listener();
  Listener(const Listener&) = delete;
  Listener& operator=(const Listener&) = delete;

 private:
  struct Server;
  std::unique_ptr<Server> server_;
};

}  // namespace outbox
