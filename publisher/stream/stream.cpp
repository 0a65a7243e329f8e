#include "publisher/stream/stream.h"

#include "publisher/broker/appearance.h"
#include "publisher/stream/check.h"
#include "publisher/stream/encoding.h"
#include "publisher/stream/open_sink.h"
#include "publisher/stream/setup.h"

namespace outbox::stream {
namespace {

class NamedStream final : public Destination {
 public:
  explicit NamedStream(Config config) : config_(std::move(config)) {}

  [[nodiscard]] std::unique_ptr<Sink> open_sink() const override { return make_sink(config_); }
  void declare(const Report& report) const override { declare_stream(config_, report); }
  void check(Findings& findings) const override { check_stream(config_, findings); }

  [[nodiscard]] std::string caveat_of_resending() const override {
    return "this stores its events at least once: the stream does not recognise those that it already has, so "
           "consumers have to, by the message id";
  }

  [[nodiscard]] Rehearsal rehearse(const Message& message) override {
    const auto& broker = config_.broker;
    const Dialect dialect{.frame_size = broker.addresses.front().options.frame_size.value_or(kUsualFrameSize)};
    Entry entry;
    encode(message, std::nullopt, dialect, broker.max_message_size, entry);
    auto rehearsal = as_consumers_see(message);
    for (auto& [name, value] : rehearsal.headers) {
      if (is_nested(value)) value = {header_json(value)};
    }
    return rehearsal;
  }

  [[nodiscard]] SpanTarget span_target(const Message& /*message*/) const override {
    return {config_.name, {{"messaging.system", "rabbitmq"}, {"messaging.destination.name", config_.name}}};
  }

 private:
  static bool is_nested(const HeaderValue& value) {
    return std::holds_alternative<HeaderTable>(value.content) ||
           std::holds_alternative<HeaderValue::Array>(value.content);
  }

  Config config_;
};

}  // namespace

std::unique_ptr<Destination> make_stream(Config config) { return std::make_unique<NamedStream>(std::move(config)); }

}  // namespace outbox::stream
