#include "tests/support/proxy.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <deque>
#include <vector>

#include "tests/support/sockets.h"

namespace outbox::test {
namespace {

constexpr std::size_t kChunkBytes = std::size_t{64} << 10U;
constexpr std::size_t kMaxHeldBytes = std::size_t{8} << 20U;  // per direction; beyond it the sender blocks
constexpr int kTickMs = 1;                                    // the resolution of delays

}  // namespace

// One direction of a connection.
struct Proxy::Flow {
  struct Chunk {
    Clock::time_point due;
    std::string bytes;
  };

  int from;
  int to;
  std::deque<Chunk> chunks;
  std::size_t held_bytes = 0;
  Clock::time_point busy_until;  // when the limited line will have carried what it holds
  bool ended = false;

  bool wants_input() const { return !ended && held_bytes < kMaxHeldBytes; }

  // Passes on what is due. False once the flow is over.
  bool send_due() {
    while (!chunks.empty() && chunks.front().due <= Clock::now()) {
      std::string& bytes = chunks.front().bytes;
      const ssize_t sent = send(to, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
      if (sent < 0) return errno == EAGAIN;
      held_bytes -= static_cast<std::size_t>(sent);
      if (bytes.erase(0, static_cast<std::size_t>(sent)).empty()) chunks.pop_front();
    }
    return !ended || !chunks.empty();
  }
};

struct Proxy::Link {
  Descriptor client;
  Descriptor server;
  Flow up{client.get(), server.get()};
  Flow down{server.get(), client.get()};
  bool stranded = false;
};

Proxy::Proxy(std::vector<int> target_ports)
    : target_ports_(std::move(target_ports)),
      listener_(tcp_socket(SOCK_NONBLOCK)),
      port_(listen_on_free_port(listener_)) {
  thread_ = std::jthread([this](const std::stop_token& stop) {
    while (!stop.stop_requested()) {
      wait_for_traffic();
      const std::scoped_lock lock(mutex_);
      accept_client();
      links_.remove_if([this](Link& link) {
        bytes_from_clients_ += receive(link.up);
        receive(link.down);
        return !frozen_ && !link.stranded && !(link.up.send_due() && link.down.send_due());
      });
    }
  });
}

Proxy::~Proxy() = default;

void Proxy::freeze() {
  const std::scoped_lock lock(mutex_);
  frozen_ = true;
}

void Proxy::thaw() {
  const std::scoped_lock lock(mutex_);
  frozen_ = false;
}

void Proxy::cut() {
  const std::scoped_lock lock(mutex_);
  links_.clear();
}

void Proxy::strand(int client_port) {
  const std::scoped_lock lock(mutex_);
  for (Link& link : links_) {
    if (client_port == 0 || client_port == local_port(link.server)) link.stranded = true;
  }
}

void Proxy::release_stranded() {
  const std::scoped_lock lock(mutex_);
  for (Link& link : links_) link.stranded = false;
}

void Proxy::wait_for_traffic() {
  std::vector<pollfd> inputs = {{listener_.get(), POLLIN, 0}};
  {
    const std::scoped_lock lock(mutex_);
    for (const Link& link : links_) {
      for (const Flow* flow : {&link.up, &link.down}) {
        if (flow->wants_input()) inputs.push_back({flow->from, POLLIN, 0});
      }
    }
  }
  poll(inputs.data(), inputs.size(), kTickMs);
}

void Proxy::accept_client() {
  const int fd = accept(listener_.get(), nullptr, nullptr);
  if (fd < 0) return;
  Descriptor client = without_delay(fd);
  const sockaddr_in target = loopback(target_ports_[connections_++ % target_ports_.size()]);
  Descriptor server = tcp_socket();
  if (refusing_ || connect(server.get(), reinterpret_cast<const sockaddr*>(&target), sizeof target) != 0) return;
  links_.push_back({std::move(client), std::move(server)});
}

std::size_t Proxy::receive(Flow& flow) const {
  if (!flow.wants_input()) return 0;
  const std::size_t rate = bytes_per_second_;
  // A slow line gets small chunks, so that it trickles rather than bursts.
  std::string bytes(rate == 0 ? kChunkBytes : std::min(kChunkBytes, rate / 100 + 1), '\0');
  const ssize_t result = recv(flow.from, bytes.data(), bytes.size(), MSG_DONTWAIT);
  if (result <= 0) {
    flow.ended = result == 0 || errno != EAGAIN;
    return 0;
  }
  const auto size = static_cast<std::size_t>(result);
  // BackendKeyData, which is followed by ReadyForQuery.
  if (const auto key = bytes.find(std::string("K\0\0\0\x0c", 5));
      disguising_ && key < size && key + 13 < size && bytes[key + 13] == 'Z')
    bytes[key + 5] = '\xff';
  flow.busy_until = std::max(flow.busy_until, Clock::now());
  if (rate != 0) flow.busy_until += std::chrono::microseconds(size * 1'000'000 / rate);
  flow.chunks.push_back({flow.busy_until + delay_.load(), bytes.substr(0, size)});
  flow.held_bytes += size;
  return size;
}

}  // namespace outbox::test
