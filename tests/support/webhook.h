#pragma once

#include <mutex>
#include <vector>

#include "tests/support/recipient.h"
#include "tests/support/web_server.h"

namespace outbox::test {

// The events of a request, in any of the relay's forms. Each attribute is a header of the message, whose kind is 'S'
// for text and '?' for other JSON. The body is the data.
Messages events_in(const WebRequest& request);

// An endpoint that keeps what it is sent. An event has arrived if its request is answered with 2xx, or if that answer
// is cut off. Safe for any thread.
class Webhook final : public Recipient {
 public:
  explicit Webhook(const std::optional<WebTls>& tls = {});

  // Until this is called, and with an empty handler, the answer is 200.
  void answer_with(WebServer::Handler handler);
  void answer_with(const WebReply& reply) {
    answer_with([reply](const WebRequest&) { return reply; });
  }
  void recover() { answer_with(WebServer::Handler{}); }

  std::string origin() const { return scheme_ + "://127.0.0.1:" + std::to_string(port()); }
  // All so far, whatever their answers.
  std::vector<WebRequest> requests() const;
  std::size_t request_count() const;
  std::size_t connections() const { return server_.connections(); }

  int port() const override { return server_.port(); }
  Strings flags(int via) const override {
    return {"--http-url", scheme_ + "://127.0.0.1:" + std::to_string(via) + "/hook"};
  }
  Strings small_limit() const override { return {"--http-max-request-size", "2000"}; }
  Messages take_all() override;
  void mark(const std::string& id) override;

 private:
  WebReply handle(const WebRequest& request);

  std::string scheme_;
  mutable std::mutex mutex_;  // guards the next three
  WebServer::Handler handler_;
  std::vector<WebRequest> requests_;
  Messages arrived_;
  WebServer server_;
};

inline const std::string kTopicKey = "c2VjcmV0LW9mLXRoZS10b3BpYw==";
inline const std::string kCustomTopic = "/api/events?api-version=2018-01-01";
inline const std::string kNamespaceTopic = "/topics/orders:publish?api-version=2024-06-01";

// Answers as Azure's documentation says that Event Grid does, for those two topics and that key.
WebReply event_grid(const WebRequest& request);

}  // namespace outbox::test
