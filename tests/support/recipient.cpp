#include "tests/support/recipient.h"

#include "tests/support/sandbox.h"
#include "tests/support/stream_reader.h"
#include "tests/support/webhook.h"

namespace outbox::test {
namespace {

class BoundQueue final : public Recipient {
 public:
  explicit BoundQueue(Sandbox& sandbox) : sandbox_(sandbox) {}

  int port() const override { return sandbox_.broker.port(); }
  Strings flags(int via) const override { return {"--amqp", sandbox_.broker.url(sandbox_.name, {.port = via})}; }
  Strings small_limit() const override { return {"--max-message-size", "2000"}; }
  void subscribe() override { sandbox_.declare_queue(Sandbox::kQueue, "#"); }
  Messages take_all() override { return sandbox_.take_all(); }
  void mark(const std::string& id) override { sandbox_.publish_empty(Sandbox::kQueue, id); }

 private:
  Sandbox& sandbox_;
};

}  // namespace

Messages Recipient::take(std::size_t count) {
  Messages all;
  wait_until(std::to_string(count) + " messages have arrived", [&] {
    const Messages more = take_all();
    all.insert(all.end(), more.begin(), more.end());
    return all.size() >= count;
  });
  return all;
}

std::unique_ptr<Recipient> make_recipient(const std::string& kind, Sandbox& sandbox) {
  std::unique_ptr<Recipient> recipient;
  if (kind == "exchange") recipient = std::make_unique<BoundQueue>(sandbox);
  if (kind == "http") recipient = std::make_unique<Webhook>();
  if (kind.ends_with("stream")) recipient = std::make_unique<StreamReader>(sandbox);
  sandbox.destination = recipient->flags(recipient->port());
  if (kind == "superstream") dynamic_cast<StreamReader&>(*recipient).partition(3);
  return recipient;
}

}  // namespace outbox::test
