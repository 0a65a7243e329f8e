// TCP on loopback, for the servers that tests stage.
#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <cstdint>

#include "tests/support/system.h"

namespace outbox::test {

inline sockaddr_in loopback(int port) {
  return {
      .sin_family = AF_INET, .sin_port = htons(static_cast<std::uint16_t>(port)), .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

inline Descriptor without_delay(int fd) {
  const int on = 1;
  setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  return Descriptor(fd);
}

inline Descriptor tcp_socket(int flags = 0) {
  return without_delay(checked(socket(AF_INET, SOCK_STREAM | flags, 0), "socket"));
}

inline int local_port(const Descriptor& socket) {
  sockaddr_in address{};
  socklen_t size = sizeof address;
  checked(getsockname(socket.get(), reinterpret_cast<sockaddr*>(&address), &size), "getsockname");
  return ntohs(address.sin_port);
}

inline int listen_on_free_port(const Descriptor& listener) {
  sockaddr_in address = loopback(0);
  checked(bind(listener.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), "bind");
  checked(listen(listener.get(), SOMAXCONN), "listen");
  return local_port(listener);
}

}  // namespace outbox::test
