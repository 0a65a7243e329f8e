#include "bench/stand_in.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <stdexcept>
#include <utility>
#include <vector>

#include "bench/amqp_link.h"
#include "publisher/amqp/rabbitmq.h"

namespace outbox::bench {
namespace {

constexpr int kStallMilliseconds = 5;

std::uint32_t read_u32(std::string_view bytes) {
  std::uint32_t value = 0;
  bytes.copy(reinterpret_cast<char*>(&value), sizeof value);
  return ntohl(value);
}

class Session {
 public:
  Session(int socket, StandIn::Confirms confirms) : socket_(socket), confirms_(confirms) {}

  std::uint64_t serve() {
    constexpr std::size_t kFrameStart = 7;
    std::vector<char> buffer(std::size_t{1} << 20U);
    recv(socket_.get(), buffer.data(), 8, MSG_WAITALL);  // the protocol header
    reply(0, AMQP_CONNECTION_START_METHOD,
          amqp_connection_start_t{0, 9, amqp_empty_table, to_amqp("PLAIN"), to_amqp("en_US")});
    for (std::size_t held = 0;;) {
      const auto count = recv(socket_.get(), buffer.data() + held, buffer.size() - held, 0);
      if (count <= 0) return begun_;
      std::string_view rest{buffer.data(), held + static_cast<std::size_t>(count)};
      while (rest.size() > kFrameStart && rest.size() > kFrameStart + read_u32(rest.substr(3))) {
        const auto content = rest.substr(kFrameStart, read_u32(rest.substr(3)));
        on_frame(rest.front(), content);
        rest.remove_prefix(kFrameStart + content.size() + 1);
      }
      held = rest.size();
      std::ranges::copy(rest, buffer.begin());
      confirm();
    }
  }

 private:
  void on_frame(char type, std::string_view content) {
    if (type == AMQP_FRAME_METHOD) on_method(read_u32(content));
    if (type == AMQP_FRAME_HEADER) body_size_ = body_left_ = read_u32(content.substr(8));
    if (type == AMQP_FRAME_HEARTBEAT) send_frame(AMQP_FRAME_HEARTBEAT, 0, {});
    if (type != AMQP_FRAME_BODY) return;
    if (body_left_ == body_size_ && read_stamp(content).first != ++begun_)
      throw std::runtime_error("a message is out of place");
    body_left_ -= content.size();
    if (body_left_ == 0) whole_ = begun_;
  }

  void on_method(amqp_method_number_t method) {
    switch (method) {
      case AMQP_CONNECTION_START_OK_METHOD:
        return reply(0, AMQP_CONNECTION_TUNE_METHOD, amqp_connection_tune_t{1, 131072, 60});
      case AMQP_CONNECTION_OPEN_METHOD: return reply(0, AMQP_CONNECTION_OPEN_OK_METHOD, amqp_connection_open_ok_t{});
      case AMQP_CONNECTION_CLOSE_METHOD: return reply(0, AMQP_CONNECTION_CLOSE_OK_METHOD, amqp_connection_close_ok_t{});
      case AMQP_CHANNEL_OPEN_METHOD: return reply(kChannel, AMQP_CHANNEL_OPEN_OK_METHOD, amqp_channel_open_ok_t{});
      case AMQP_EXCHANGE_DECLARE_METHOD:
        return reply(kChannel, AMQP_EXCHANGE_DECLARE_OK_METHOD, amqp_exchange_declare_ok_t{});
      case AMQP_CONFIRM_SELECT_METHOD:
        return reply(kChannel, AMQP_CONFIRM_SELECT_OK_METHOD, amqp_confirm_select_ok_t{});
      default: return;
    }
  }

  void confirm() {
    pollfd input{socket_.get(), POLLIN};
    if (whole_ == confirmed_ ||
        (confirms_ == StandIn::Confirms::when_stalled && poll(&input, 1, kStallMilliseconds) > 0))
      return;
    confirmed_ = whole_;
    reply(kChannel, AMQP_BASIC_ACK_METHOD, amqp_basic_ack_t{confirmed_, 1});
  }

  template <typename Arguments>
  void reply(amqp_channel_t channel, amqp_method_number_t method, Arguments arguments) {
    std::array<std::uint32_t, 32> content{htonl(method)};
    const int size = amqp_encode_method(method, &arguments, {sizeof content - 4, &content[1]});
    send_frame(AMQP_FRAME_METHOD, channel,
               {reinterpret_cast<const char*>(content.data()), 4 + static_cast<std::size_t>(size)});
  }

  void send_frame(char type, amqp_channel_t channel, std::string_view content) {
    std::string frame{type, 0, static_cast<char>(channel), 0, 0, 0, static_cast<char>(content.size())};
    frame.append(content) += static_cast<char>(AMQP_FRAME_END);
    send(socket_.get(), frame.data(), frame.size(), MSG_NOSIGNAL);
  }

  test::Descriptor socket_;
  StandIn::Confirms confirms_;
  std::size_t body_size_ = 0;
  std::size_t body_left_ = 0;
  std::uint64_t begun_ = 0;
  std::uint64_t whole_ = 0;
  std::uint64_t confirmed_ = 0;
};

}  // namespace

StandIn::StandIn(Confirms confirms)
    : listener_(test::checked(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0), "socket")) {
  sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  socklen_t size = sizeof address;
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  const int on = 1;
  setsockopt(listener_.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  test::checked(bind(listener_.get(), generic, size), "bind");
  test::checked(listen(listener_.get(), 1), "listen");
  getsockname(listener_.get(), generic, &size);
  port_ = ntohs(address.sin_port);
  session_ = std::async(std::launch::async, [this, confirms] {
    return Session{test::checked(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC), "accept"), confirms}.serve();
  });
}

StandIn::~StandIn() { shutdown(listener_.get(), SHUT_RDWR); }  // ends an accept() that nobody came to

}  // namespace outbox::bench
