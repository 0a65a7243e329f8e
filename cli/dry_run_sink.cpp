#include "cli/dry_run_sink.h"

#include <fmt/core.h>
#include <unistd.h>

#include <cstring>
#include <deque>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/spool.h"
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

Json to_json(const Message& message, const Whereabouts* whereabouts) {
  Json line{{"exchange", message.exchange}, {"routing_key", message.routing_key}};
  for (const auto& [name, value] : {std::pair{"message_id", &message.id},
                                    {"type", &message.type},
                                    {"content_type", &message.content_type},
                                    {"correlation_id", &message.correlation_id},
                                    {"reply_to", &message.reply_to},
                                    {"content_encoding", &message.content_encoding},
                                    {"app_id", &message.app_id},
                                    {"expiration", &message.expiration}}) {
    if (!value->empty()) line[name] = *value;
  }
  if (const auto priority = parse_integer<int>(message.priority)) line["priority"] = *priority;
  if (message.timestamp) line["timestamp"] = message.timestamp->time_since_epoch().count();
  if (whereabouts != nullptr) {
    line["settled"] = whereabouts->is_settled(message);
    if (const auto shelf = whereabouts->shelf_of(message)) line["set_aside"] = *shelf;
  }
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
  DryRunSink(Bytes max_message_size, const Whereabouts* whereabouts)
      : encoder_(kPreferredFrameSize, max_message_size), whereabouts_(whereabouts) {}

  void publish(Ticket ticket, const Message& message) override {
    // Encoded and thrown away, so that a dry run finds the same events invalid as a real one.
    std::string frames;
    encoder_.append_publish(message, frames);
    unflushed_.append(to_json(message, whereabouts_).dump(-1, ' ', false, Json::error_handler_t::replace)) += '\n';
    printing_.push_back({ticket, {seen_.taken.count + unflushed_.size()}});
  }

  void tend(Instant, std::vector<Outcome>& outcomes) override {
    seen_ = stdout_.tally();
    if (seen_.error != 0)
      throw Error{Fault::temporary, fmt::format("cannot write to stdout: {}", std::strerror(seen_.error))};
    for (; !printing_.empty() && printing_.front().end <= seen_.done; printing_.pop_front())
      outcomes.push_back({printing_.front().ticket});
  }

  void flush(Instant) override {
    stdout_.add(unflushed_);
    seen_.taken.count += std::exchange(unflushed_, {}).size();
  }

  void watch(Wait&) const override {}  // the spool wakes the loop
  [[nodiscard]] bool ready() const override { return seen_.pending().count + unflushed_.size() < kMostUnprinted.count; }
  [[nodiscard]] bool connected() const override { return true; }
  [[nodiscard]] std::string trouble() const override { return {}; }

 private:
  static constexpr Bytes kMostUnprinted{256 << 10};

  struct Line {
    Ticket ticket;
    Bytes end;  ///< In all that goes to stdout.
  };

  FrameEncoder encoder_;
  const Whereabouts* whereabouts_;
  Spool stdout_{STDOUT_FILENO, [] { Wait::wake(); }};
  Spool::Tally seen_;  ///< At the start of this turn, with what was added since.
  std::string unflushed_;
  std::deque<Line> printing_;
};

}  // namespace

std::unique_ptr<Sink> make_dry_run_sink(Bytes max_message_size, const Whereabouts* whereabouts) {
  return std::make_unique<DryRunSink>(max_message_size, whereabouts);
}

}  // namespace outbox
