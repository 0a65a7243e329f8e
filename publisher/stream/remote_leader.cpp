#include "publisher/stream/remote_leader.h"

#include "publisher/stream/partitions.h"

namespace outbox::stream {
namespace {

/// Credit counts chunks, and a chunk may hold a single message.
constexpr std::uint16_t kOneChunk = 1;
constexpr std::uint16_t kChunksAhead = 256;

Page page_of(const Chunk& chunk) {
  Page page{chunk.first_offset, chunk.written_at};
  for (const auto message : chunk.messages) {
    if (const auto stamp = read_stamp(message)) page.stamps.push_back(*stamp);
  }
  return page;
}

}  // namespace

template <typename... Arguments>
Fields RemoteLeader::require(std::string_view permission, Command command, const Arguments&... arguments) {
  auto reply = connection_->ask(command, arguments...);
  require_ok(read_code(reply), *connection_, target_, permission);
  return reply;
}

// The first publisher ties the connection to the leader of that moment. If that one ends, nothing more is confirmed,
// and the broker says so.
RemoteLeader::RemoteLeader(Target target, std::unique_ptr<Connection> known) : target_(std::move(target)) {
  require_unchanged(*known, target_, look_up(*known, target_.whole));
  const auto leader = require_leader(*known, target_).leader.value();
  connection_ = connect_to_member(leader, target_, std::move(known));
  require("write", Command::declare_publisher, kUnnamed, "", target_.stream);
  if (require_leader(*connection_, target_).leader != leader) connection_->fail("the stream's leader has just moved");
  require("read", Command::query_sequence, "outbox-relay", target_.stream);
}

PublishingId RemoteLeader::sequence_of(const std::string& name) {
  const auto sequence = require("read", Command::query_sequence, name, target_.stream).integer<PublishingId>();
  if (name == name_ && !highest_id) highest_id = sequence;
  return sequence;
}

void RemoteLeader::publish_as(const std::string& name) {
  highest_id.reset();
  if (!std::exchange(name_, name).empty()) require("write", Command::delete_publisher, kNamed);
  require("write", Command::declare_publisher, kNamed, name, target_.stream);
}

// The broker drops id 0 as a repeat, and confirms a repeat once the name's last message is replicated. The message is a
// valid one all the same, since the broker keeps only so many names.
void RemoteLeader::await_replication() {
  const auto& dialect = connection_->dialect();
  Entry empty;
  encode({}, std::nullopt, dialect, {}, empty);
  connection_->outgoing().add(kNamed, 0, empty, dialect.frame_size);
  std::ignore = connection_->await<Confirms>();
}

// Nothing says that a stream is empty. But the broker sends what it has before it reads the next request.
std::optional<Offset> RemoteLeader::first_offset() {
  std::optional<Offset> first;
  require("read", Command::subscribe, kSubscription, target_.stream, kAtFirst, kOneChunk, Properties{});
  connection_->on_chunk = [&](const Chunk& chunk) { first = chunk.first_offset; };
  require("read", Command::unsubscribe, kSubscription);
  connection_->on_chunk = {};
  return first;
}

Page RemoteLeader::last_page() {
  require("read", Command::subscribe, kSubscription, target_.stream, kAtLast, kOneChunk, Properties{});
  auto page = page_of(connection_->await<Chunk>());
  require("read", Command::unsubscribe, kSubscription);
  return page;
}

void RemoteLeader::read(Offset from, Offset end, const std::function<void(const Page&)>& on_page) {
  require("read", Command::subscribe, kSubscription, target_.stream, kAtOffset, from, kOneChunk, Properties{});
  // The credit grows as it is used, so that a short read does not make the broker send much that lies beyond it.
  std::uint16_t ahead = kOneChunk;
  for (auto chunk = connection_->await<Chunk>(); chunk.first_offset < end; chunk = connection_->await<Chunk>()) {
    on_page(page_of(chunk));
    const std::uint16_t more = ahead < kChunksAhead ? 1 : 0;
    ahead += more;
    connection_->outgoing().add(make_frame(Command::credit, kSubscription, static_cast<std::uint16_t>(1 + more)));
  }
  require("read", Command::unsubscribe, kSubscription);
}

}  // namespace outbox::stream
