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
#include "cdc/store/stored_row.h"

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

Json to_json(const Message& message, const Rehearsal& rehearsal, const DeliveryState* delivery) {
  auto line = ToJson{}(rehearsal.fields);
  if (delivery != nullptr) {
    line["settled"] = delivery->is_settled(message);
    if (const auto kind = delivery->set_aside_as(message.id)) line["set_aside"] = name_of(*kind);
  }
  line["headers"] = ToJson{}(rehearsal.headers);
  if (is_utf8(rehearsal.body)) {
    line["body"] = rehearsal.body;
  } else {
    line["body_base64"] = to_base64(rehearsal.body);
  }
  return line;
}

class DryRunSink final : public Sink {
 public:
  DryRunSink(Destination& destination, const DeliveryState* delivery)
      : destination_(destination), delivery_(delivery) {}

  void publish(Ticket ticket, const Message& message) override {
    const auto line = to_json(message, destination_.rehearse(message), delivery_);
    unflushed_.append(line.dump(-1, ' ', false, Json::error_handler_t::replace)) += '\n';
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
  [[nodiscard]] bool keeps_order() const override { return true; }
  [[nodiscard]] bool connected() const override { return true; }
  [[nodiscard]] std::string stall_cause() const override { return {}; }

 private:
  static constexpr Bytes kMostUnprinted{256 << 10};

  struct Line {
    Ticket ticket;
    Bytes end;  ///< In all that goes to stdout.
  };

  Destination& destination_;
  const DeliveryState* delivery_;
  Spool stdout_{STDOUT_FILENO, [] { Wait::wake(); }};
  Spool::Tally seen_;  ///< At the start of this turn, with what was added since.
  std::string unflushed_;
  std::deque<Line> printing_;
};

}  // namespace

std::unique_ptr<Sink> make_dry_run_sink(Destination& destination, const DeliveryState* delivery) {
  return std::make_unique<DryRunSink>(destination, delivery);
}

}  // namespace outbox
