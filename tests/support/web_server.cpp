#include "tests/support/web_server.h"

#include <openssl/ssl.h>

#include <array>
#include <csignal>

#include "tests/support/process.h"
#include "tests/support/sockets.h"

namespace outbox::test {

struct WebServer::Client {
  Descriptor socket;
  std::size_t number;
  std::unique_ptr<SSL, void (*)(SSL*)> ssl{nullptr, SSL_free};
  std::string unread;
  std::atomic<bool> has_left = false;
  std::jthread thread;

  bool read_more() {
    std::array<char, 1 << 16> bytes;  // NOLINT(*-member-init): it is filled just below
    const auto count =
        ssl ? SSL_read(ssl.get(), bytes.data(), bytes.size()) : recv(socket.get(), bytes.data(), bytes.size(), 0);
    if (count > 0) unread.append(bytes.data(), static_cast<std::size_t>(count));
    return count > 0;
  }

  bool write(const std::string& text) const {
    return (ssl ? SSL_write(ssl.get(), text.data(), static_cast<int>(text.size()))
                : send(socket.get(), text.data(), text.size(), 0)) > 0;
  }

  std::optional<WebRequest> read_request() {
    while (unread.find("\r\n\r\n") == std::string::npos) {
      if (!read_more()) return std::nullopt;
    }
    const std::size_t body_start = unread.find("\r\n\r\n") + 4;
    const Strings head = lines(unread.substr(0, body_start - 2));
    const std::size_t space = head.front().find(' ');
    WebRequest request{head.front().substr(0, space),
                       head.front().substr(space + 1, head.front().rfind(' ') - space - 1)};
    for (auto line = head.begin() + 1; line != head.end(); ++line) {
      std::string name = line->substr(0, line->find(':'));
      for (char& letter : name) letter = static_cast<char>(std::tolower(letter));
      const std::string value = line->substr(name.size() + 1, line->size() - name.size() - 2);
      request.headers[name] += value.substr(value.starts_with(' ') ? 1 : 0);
    }
    const std::size_t length = std::stoul("0" + request.header("content-length"));
    while (unread.size() < body_start + length) {
      if (!read_more()) return std::nullopt;
    }
    request.body = unread.substr(body_start, length);
    request.connection = number;
    unread.erase(0, body_start + length);
    return request;
  }

  // False if the connection is of no further use.
  bool answer(const WebReply& reply) {
    using enum WebReply::Manner;
    const std::string head = "HTTP/1.1 " + std::to_string(reply.status) + " Whatever\r\n" + reply.header_lines;
    if (reply.manner == kPlain)
      return write(head + "Content-Length: " + std::to_string(reply.body.size()) + "\r\n\r\n" + reply.body);
    if (reply.manner == kCut) return false;
    if (reply.manner != kSilent) write(reply.manner == kEndlessHead ? head : head + "\r\n");
    const bool talks = reply.manner == kEndlessHead || reply.manner == kEndlessBody;
    while (talks ? write("More: " + std::string(1000, 'x') + "\r\n") : read_more()) {
    }
    return false;
  }
};

WebServer::WebServer(Handler handler, const std::optional<WebTls>& tls)
    : handler_(std::move(handler)), listener_(tcp_socket(SOCK_CLOEXEC)), port_(listen_on_free_port(listener_)) {
  std::ignore = std::signal(SIGPIPE, SIG_IGN);
  if (tls) {
    tls_.reset(SSL_CTX_new(TLS_server_method()), SSL_CTX_free);
    SSL_CTX_use_certificate_chain_file(tls_.get(), tls->identity.certificate.c_str());
    SSL_CTX_use_PrivateKey_file(tls_.get(), tls->identity.key.c_str(), SSL_FILETYPE_PEM);
    SSL_CTX_set_session_id_context(tls_.get(), reinterpret_cast<const unsigned char*>("web"), 3);
    if (!tls->client_ca.empty()) {
      SSL_CTX_load_verify_file(tls_.get(), tls->client_ca.c_str());
      SSL_CTX_set_verify(tls_.get(), SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, nullptr);
    }
  }
  accepting_ = std::jthread([this] {
    for (int socket = 0; (socket = accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC)) >= 0; ++connections_) {
      clients_.remove_if([](const Client& client) { return client.has_left.load(); });
      Client& client = clients_.emplace_back(without_delay(socket), connections_.load());
      client.thread = std::jthread([this, &client] { serve(client); });
    }
  });
}

WebServer::~WebServer() {
  shutdown(listener_.get(), SHUT_RDWR);
  accepting_.join();
  for (const Client& client : clients_) shutdown(client.socket.get(), SHUT_RDWR);
}

void WebServer::serve(Client& client) const {
  if (tls_) {
    client.ssl.reset(SSL_new(tls_.get()));
    SSL_set_fd(client.ssl.get(), client.socket.get());
    SSL_set_accept_state(client.ssl.get());
  }
  for (auto request = client.read_request(); request && client.answer(handler_(*request));)
    request = client.read_request();
  shutdown(client.socket.get(), SHUT_WR);
  client.has_left = true;
}

}  // namespace outbox::test
