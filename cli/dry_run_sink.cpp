#include "cli/dry_run_sink.h"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/text.h"
#include "base/timestamp.h"
#include "publisher/amqp/frames.h"

namespace outbox {
namespace {

using Json = nlohmann::ordered_json;

struct ToJson {
  Json operator()(std::monostate) const { return nullptr; }
  Json operator()(const HeaderTable& table) const {
    auto object = Json::object();
    for (const auto& header : table) object[header.name] = std::visit(*this, header.value.content);
    return object;
  }
  Json operator()(const HeaderValue::Array& items) const {
    auto array = Json::array();
    for (const auto& item : items) array.push_back(std::visit(*this, item.content));
    return array;
  }
  Json operator()(const auto& scalar) const { return scalar; }
};

Json to_json(const Message& message) {
  Json line{{"exchange", message.exchange}, {"routing_key", message.routing_key}};
  for (const auto& [name, value] : {std::pair{"message_id", &message.id},
                                    {"type", &message.type},
                                    {"content_type", &message.content_type},
                                    {"correlation_id", &message.correlation_id},
                                    {"reply_to", &message.reply_to}}) {
    if (!value->empty()) line[name] = *value;
  }
  if (message.timestamp) line["timestamp"] = message.timestamp->time_since_epoch().count();
  line["headers"] = ToJson{}(message.headers);
  if (is_utf8(message.body)) {
    line["body"] = message.body;
  } else {
    line["body_base64"] = to_base64(message.body);
  }
  return line;
}

class DryRunSink final : public Sink {
 public:
  explicit DryRunSink(Bytes max_message_size) : encoder_(kPreferredFrameSize, max_message_size) {}

  void publish(Ticket ticket, const Message& message) override {
    // Encoded and thrown away, so that a dry run finds the same events invalid as a real one.
    std::string frames;
    encoder_.append_publish(message, frames);
    fmt::print("{}\n", to_json(message).dump(-1, ' ', false, Json::error_handler_t::replace));
    printed_.push_back({ticket});
  }

  void tend(Instant, std::vector<Outcome>& outcomes) override { outcomes.swap(printed_); }
  void flush(Instant) override { std::ignore = std::fflush(stdout); }
  void watch(Wait& wait) const override {
    if (!printed_.empty()) wait.not_at_all();
  }
  [[nodiscard]] bool ready() const override { return true; }
  [[nodiscard]] bool connected() const override { return true; }
  [[nodiscard]] std::string trouble() const override { return {}; }

 private:
  FrameEncoder encoder_;
  std::vector<Outcome> printed_;
};

}  // namespace

std::unique_ptr<Sink> make_dry_run_sink(Bytes max_message_size) {
  return std::make_unique<DryRunSink>(max_message_size);
}

}  // namespace outbox
