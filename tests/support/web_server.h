#pragma once

#include <atomic>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "tests/support/authority.h"

struct ssl_ctx_st;

namespace outbox::test {

struct WebRequest {
  std::string method;
  std::string target;                          // the path and the query
  std::map<std::string, std::string> headers;  // by their names in lower case, with their values as they were sent
  std::string body;
  std::size_t connection = 0;  // how many the server had accepted before this one

  // Empty if there is none.
  std::string header(const std::string& name) const { return headers.contains(name) ? headers.at(name) : ""; }
};

struct WebReply {
  enum class Manner {
    kPlain,
    kCut,          // closes the connection without an answer
    kSilent,       // says nothing until the client leaves
    kEndlessHead,  // these two go on as fast as the client reads
    kEndlessBody,
    kStalledBody,  // sends the head, and then nothing
  };

  int status = 200;
  Manner manner = Manner::kPlain;
  std::string header_lines;  // each ends with \r\n
  std::string body;
};

struct WebTls {
  Identity identity;
  std::string client_ca;  // if set, a client needs a certificate of that authority
};

// An HTTP/1.1 server on a free loopback port, which can misbehave as a library's server cannot. It keeps connections
// alive, and calls the handler on a thread for each.
class WebServer {
 public:
  using Handler = std::function<WebReply(const WebRequest&)>;

  explicit WebServer(Handler handler, const std::optional<WebTls>& tls = {});
  ~WebServer();

  int port() const { return port_; }
  std::size_t connections() const { return connections_; }

 private:
  struct Client;

  void serve(Client& client) const;

  Handler handler_;
  std::shared_ptr<ssl_ctx_st> tls_;
  Descriptor listener_;
  int port_;
  std::atomic<std::size_t> connections_ = 0;
  std::list<Client> clients_;
  std::jthread accepting_;
};

}  // namespace outbox::test
