#include "telemetry/listener.h"

#include <fmt/core.h>
#include <netdb.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cstring>
#include <list>

#include "base/error.h"
#include "base/text.h"
#include "base/units.h"

namespace outbox {
namespace {

/// Far below the usual limit of 1,024 descriptors, which the connections to the servers need too.
constexpr std::size_t kMostClients = 128;
constexpr std::size_t kLongestRequest = 16 << 10;
constexpr Duration kLongestVisit = 10s;

/// Gives -1 and leaves the cause in `failure` if none of the host's addresses will do.
int listen_on(const char* host, std::uint16_t port, std::string& failure) {
  const addrinfo wanted{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(host, std::to_string(port).c_str(), &wanted, &found); error != 0)
    failure = gai_strerror(error);
  const std::unique_ptr<addrinfo, decltype(&freeaddrinfo)> owner{found, freeaddrinfo};
  for (const auto* address = found; address != nullptr; address = address->ai_next) {
    const int listener = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    const int on = 1;
    const int off = 0;
    if (listener >= 0) {
      // Not SO_REUSEPORT, which would let two relays share a port and answer each other's probes.
      setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
      if (address->ai_family == AF_INET6) setsockopt(listener, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
      if (bind(listener, address->ai_addr, address->ai_addrlen) == 0 && listen(listener, SOMAXCONN) == 0)
        return listener;
    }
    failure = std::strerror(errno);
    if (listener >= 0) close(listener);
  }
  return -1;
}

int open_listener(const ListenAddress& address) {
  std::string failure;
  // The first serves both families, but a kernel can be without IPv6.
  for (const auto* host : address.host.empty() ? std::vector{"::", "0.0.0.0"} : std::vector{address.host.c_str()}) {
    if (const int listener = listen_on(host, address.port, failure); listener >= 0) return listener;
  }
  throw Error{Fault::config, fmt::format("cannot listen on {}: {}", address.str(), failure),
              "give --listen a free port on an address of this host"};
}

std::string response_to(std::string_view request, const Listener::Handler& handler) {
  const auto words = split(request.substr(0, request.find('\n')), ' ');
  const bool understood = words.size() == 3 && (words[0] == "GET" || words[0] == "HEAD");
  const auto page = understood ? handler(words[1].substr(0, words[1].find('?'))) : Listener::Page{404, "use GET\n"};
  return fmt::format("HTTP/1.1 {} {}\r\nContent-Type: {}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{}",
                     page.status, page.status == 200 ? "OK" : "Not OK", page.content_type, page.body.size(),
                     words[0] == "HEAD" ? "" : page.body);
}

/// One client, from its first byte to our last.
class Visit {
 public:
  explicit Visit(int socket) : socket_(socket) {}
  ~Visit() { close(socket_); }
  Visit(const Visit&) = delete;
  Visit& operator=(const Visit&) = delete;

  [[nodiscard]] pollfd awaited() const { return {socket_, static_cast<short>(unsent_.empty() ? POLLIN : POLLOUT)}; }

  /// Does what can be done without waiting. False once the visit is over.
  bool proceed(const Listener::Handler& handler) {
    if (Clock::now() > deadline_) return false;
    if (unsent_.empty()) {
      std::array<char, 4096> buffer{};
      const auto received = recv(socket_, buffer.data(), buffer.size(), 0);
      if (received <= 0) return received < 0 && errno == EAGAIN;
      request_.append(buffer.data(), static_cast<std::size_t>(received));
      if (request_.find("\n\r\n") == std::string::npos && request_.find("\n\n") == std::string::npos)
        return request_.size() < kLongestRequest;
      unsent_ = response_to(request_, handler);
    }
    const auto sent = send(socket_, unsent_.data(), unsent_.size(), MSG_NOSIGNAL);
    if (sent < 0) return errno == EAGAIN;
    return !unsent_.erase(0, static_cast<std::size_t>(sent)).empty();
  }

 private:
  int socket_;
  Instant deadline_ = Clock::now() + kLongestVisit;
  std::string request_;
  std::string unsent_;
};

/// Returns once the listener is shut down.
void serve_visits(int listener, const Listener::Handler& handler) {
  std::list<Visit> visits;
  while (true) {
    std::vector<pollfd> sockets{{listener, POLLIN}};
    for (const auto& visit : visits) sockets.push_back(visit.awaited());
    poll(sockets.data(), sockets.size(), visits.empty() ? -1 : 1000);
    if ((sockets.front().revents & POLLHUP) != 0) return;
    if (const int client = accept4(listener, nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC); client >= 0) {
      if (visits.size() == kMostClients) visits.pop_front();
      visits.emplace_back(client);
    } else if (errno == EMFILE || errno == ENFILE) {
      std::this_thread::sleep_for(100ms);  // the client stays in the queue, so the loop would spin
    }
    for (auto visit = visits.begin(); visit != visits.end();)
      visit = visit->proceed(handler) ? ++visit : visits.erase(visit);
  }
}

}  // namespace

std::string ListenAddress::str() const {
  return fmt::format("{}:{}", host.find(':') == std::string::npos ? host : "[" + host + "]", port);
}

Listener::Listener(const ListenAddress& address, Handler handler)
    : socket_(open_listener(address)), thread_(serve_visits, socket_, std::move(handler)) {}

Listener::~Listener() {
  shutdown(socket_, SHUT_RDWR);
  thread_.join();
  close(socket_);
}

}  // namespace outbox
