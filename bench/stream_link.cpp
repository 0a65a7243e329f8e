#include "bench/stream_link.h"

#include "publisher/stream/connection.h"

namespace outbox::bench {
namespace {

constexpr std::uint8_t kLinkId = 0;  // of the publisher, and of the subscription

void require_granted(stream::Fields reply) {
  if (const auto code = read_code(reply); code != stream::Code::ok) throw std::runtime_error(describe_code(code));
}

}  // namespace

StreamLink::StreamLink(const std::string& url)
    : connection_(std::make_unique<stream::Connection>(BrokerAddress::parse(url, kStreamProtocol), BrokerConfig{})) {
  require_granted(connection_->ask(stream::Command::declare_publisher, kLinkId, "bench", "bench"));
}

StreamLink::~StreamLink() = default;

void StreamLink::publish(const EventRow& row) {
  constexpr std::uint64_t kInAFrame = 100;
  const Message message{.route = {"outbox", "order.placed"},
                        .id = row.id,
                        .type = "placed",
                        .content_type = "application/json",
                        .time = wall_clock(),
                        .headers = {{"aggregate_type", {"order"}},
                                    {"aggregate_id", {row.aggregate_id}},
                                    {"outbox_lsn", {"0/1234567"}},
                                    {"outbox_seq", {std::int64_t{1}}}},
                        .body = row.payload};
  const auto& dialect = connection_->dialect();
  stream::Entry entry;
  encode(message, stream::Stamp{}, dialect, dialect.frame_size, entry);
  connection_->outgoing().add(kLinkId, ++published_, entry, dialect.frame_size);
  if (published_ - confirmed_ >= kInAFrame && published_ % kInAFrame != 0) return;
  connection_->flush();
  while (const auto frame = connection_->receive()) {
    if (const auto* confirms = std::get_if<stream::Confirms>(&*frame)) confirmed_ += confirms->ids.size();
  }
}

void StreamLink::await_confirms(std::size_t outstanding) {
  while (published_ - confirmed_ > outstanding) confirmed_ += connection_->await<stream::Confirms>().ids.size();
}

void StreamLink::subscribe(const std::string& stream) {
  constexpr std::uint16_t kFromTheFirst = 1;
  constexpr std::uint16_t kCredit = 100;
  require_granted(
      connection_->ask(stream::Command::subscribe, kLinkId, stream, kFromTheFirst, kCredit, stream::Properties{}));
}

std::pair<std::uint64_t, std::int64_t> StreamLink::receive() {
  while (received_.empty()) {
    for (const auto message : connection_->await<stream::Chunk>().messages)
      received_.push_back(read_stamp(message.substr(message.rfind(R"({"n": )"))));
    connection_->outgoing().add(make_frame(stream::Command::credit, kLinkId, std::uint16_t{1}));
  }
  const auto first = received_.front();
  received_.pop_front();
  return first;
}

}  // namespace outbox::bench
