#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/wait.h"

namespace outbox {

/// No name or value may hold a control character.
using HttpHeaders = std::vector<std::pair<std::string, std::string>>;

struct HttpRequest {
  std::string url;
  const char* method = "POST";  ///< Null only connects, with the TLS handshake, and hangs up.
  HttpHeaders headers;
  std::string body;
};

struct HttpResponse {
  /// How far a request got.
  enum class Reach {
    untrusted,    ///< One side refused the other's certificate, or a file for TLS could not be loaded.
    unreachable,  ///< Nothing of it was sent.
    connected,
  };

  std::uint64_t id = 0;
  Reach reach = Reach::connected;
  int status = 0;       ///< 0 unless the whole head of a final answer came.
  std::string failure;  ///< Why there is no status. It holds nothing of the URL but the host.
  std::string body;     ///< As much of its first 64 KiB as came within a second.
  Duration retry_after{};
  std::string proxy;       ///< Its address and variable, if one is used. Known once a request has only connected.
  int tunnel_refusal = 0;  ///< The status with which the proxy refused to connect.
};

/// Any number of requests at once to one origin, over connections that are kept alive for a minute. TLS is verified,
/// and no redirect is followed. For one thread at a time. Only perform() blocks.
class HttpClient {
 public:
  struct Config {
    Duration timeout;     ///< For a whole request.
    std::string ca_file;  ///< The system's roots if empty.
    std::string cert_file;
    std::string key_file;
    bool uses_proxy = false;  ///< That of the usual variables, such as https_proxy.
    std::size_t connections = 1;
  };

  explicit HttpClient(Config config);
  ~HttpClient();
  HttpClient(const HttpClient&) = delete;
  HttpClient& operator=(const HttpClient&) = delete;

  /// Sends as much as it can at once. Exactly one response with this `id` follows.
  void start(std::uint64_t id, HttpRequest request);
  /// The responses that have come.
  [[nodiscard]] std::vector<HttpResponse> tend(Instant now);
  void watch(Wait& wait) const;

  [[nodiscard]] bool is_idle() const;
  /// For an idle client. The next request looks the name up again, and connects anew.
  void forget_connections();
  /// For an idle client.
  [[nodiscard]] HttpResponse perform(HttpRequest request);

 private:
  struct Transfer;
  struct State;
  std::unique_ptr<State> state_;
};

/// The parts of an http or https URL that may be shown. Its path, query and login can all be secrets.
struct HttpOrigin {
  bool tls = false;
  std::string host;
  std::string port;

  /// Nothing if `url` is no such URL.
  [[nodiscard]] static std::optional<HttpOrigin> of(const std::string& url);

  [[nodiscard]] std::string str() const { return (tls ? "https://" : "http://") + host + ":" + port; }
  friend bool operator==(const HttpOrigin&, const HttpOrigin&) = default;
};

}  // namespace outbox
