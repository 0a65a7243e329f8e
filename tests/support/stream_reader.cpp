#include "tests/support/stream_reader.h"

#include "tests/support/amqp.h"
#include "tests/support/sandbox.h"

namespace outbox::test {

int StreamReader::port() const { return sandbox_.broker.stream_port(); }

Strings StreamReader::flags(int via) const {
  return {"--stream-url", sandbox_.broker.stream_url(sandbox_.name, {.port = via})};
}

Messages StreamReader::take_all() {
  const std::string end = "end " + unique_name();
  mark(end);
  std::optional<Consumer> consumer;
  Message message;
  // A node of a cluster takes connections before it has started its replica again.
  wait_until("the node's replica of the stream runs", [&] {
    try {
      consumer.emplace(sandbox_.broker.url(sandbox_.name), kStream, StreamStart{next_offset_});
      message = consumer->take(1).front();
      return true;
    } catch (const std::runtime_error& error) {
      if (std::string_view{error.what()}.find("a running replica") == std::string_view::npos) throw;
      return false;
    }
  });
  for (Messages messages;; message = consumer->take(1).front()) {
    next_offset_ = std::stoll(message.headers.extract("x-stream-offset").mapped().text) + 1;
    if (message.id() == end) return messages;
    if (!message.id().starts_with("end ")) messages.push_back(std::move(message));
  }
}

void StreamReader::mark(const std::string& id) { sandbox_.publish_empty(kStream, id); }

}  // namespace outbox::test
