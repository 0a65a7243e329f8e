#include "publisher/stream/publisher.h"

#include <fmt/core.h>

#include "publisher/stream/partitions.h"

namespace outbox::stream {
namespace {

constexpr Duration kBetweenLooksAtTheSequence = 100ms;
constexpr Duration kBetweenLooksAtThePartitions = 1s;

}  // namespace

Publisher::Publisher(Target target, std::unique_ptr<Connection> known, Duration confirm_timeout)
    : leader_(std::move(target), std::move(known)), confirm_timeout_(confirm_timeout) {
  leader_.connection().patience = confirm_timeout_;
  // The broker announces no change of a binding. One partition that stops over it holds them all.
  const auto& partitions = leader_.target().partitions;
  if (!partitions.empty() && leader_.target().stream == partitions.front()) ask_for_partitions_at_ = {};
}

ChannelReport Publisher::tend(Instant now, std::vector<Outcome>& outcomes) {
  using enum ChannelEnd::Kind;
  auto& connection = leader_.connection();
  ChannelReport report;
  try {
    // Reading comes first: a broker that hung up has often said why.
    while (const auto frame = connection.receive()) {
      if (const auto* reply = std::get_if<Reply>(&*frame)) take(*reply, now);
      const auto* confirms = std::get_if<Confirms>(&*frame);
      if (confirms == nullptr || confirms->publisher >= unconfirmed_.size()) continue;
      for (const auto id : confirms->ids) unconfirmed_[confirms->publisher].confirm(id, outcomes);
      report.confirmed = true;
      progress_at_ = now;
    }
    connection.keep_alive(now);
    if (now >= ask_for_partitions_at_) ask_for_partitions(now);
    is_look_due_ = !expected_sequence_ && now >= look_at_;
  } catch (const Error& error) {
    report.end = end(connection_lost, error.what(), outcomes);
    return report;
  }
  if (write_failure_) {
    report.end = end(connection_lost, *write_failure_, outcomes);
  } else if (!idle() && now >= progress_at_ + confirm_timeout_) {
    report.end = end(unanswered,
                     fmt::format("RabbitMQ at {} sent no confirm for {}; look for a disk alarm, or a stream without a "
                                 "majority of its replicas",
                                 connection.name(), describe(confirm_timeout_)),
                     outcomes);
  }
  return report;
}

void Publisher::ask_for_partitions(Instant now) {
  leader_.connection().request(Command::partitions, leader_.target().whole);
  ask_for_partitions_at_ = now + kBetweenLooksAtThePartitions;
}

void Publisher::take(Reply reply, Instant now) {
  if (reply.command != Command::partitions) return require_own_sequence(reply.fields, now);
  const auto code = read_code(reply.fields);
  require_unchanged(leader_.connection(), leader_.target(),
                    {code == Code::access_refused ? code : Code::no_such_stream, read_strings(reply.fields)});
}

// The broker confirms what it drops. Its answer comes before those confirms, so they are not believed.
void Publisher::require_own_sequence(Fields reply, Instant now) {
  const auto expected = std::exchange(expected_sequence_, {});
  look_at_ = now + kBetweenLooksAtTheSequence;
  if (read_code(reply) != Code::ok) leader_.connection().fail("it does not tell the publisher's sequence");
  if (reply.integer<PublishingId>() > expected)
    throw Error{Fault::temporary, "another relay has published under this one's name", "reading the stream again"};
}

ChannelEnd Publisher::end(ChannelEnd::Kind kind, const std::string& reason, std::vector<Outcome>& outcomes) {
  for (auto& messages : unconfirmed_)
    messages.abandon(kind == ChannelEnd::Kind::unanswered ? Verdict::unanswered : Verdict::unknown, reason, outcomes);
  return {kind, reason};
}

// The pipeline holds rows, so there is no need to hold many of their frames as well.
bool Publisher::ready() const {
  constexpr std::size_t kMostUnsent = 128 << 10;
  return leader_.connection().unsent() < kMostUnsent && !write_failure_;
}

void Publisher::publish(Ticket ticket, std::optional<PublishingId> id, const Entry& entry) {
  if (idle()) progress_at_ = Clock::now();
  const auto publisher = id ? RemoteLeader::kNamed : RemoteLeader::kUnnamed;
  if (id) {
    if (std::exchange(is_look_due_, false)) {
      leader_.request_sequence();
      expected_sequence_ = leader_.highest_id;
    }
    leader_.highest_id = id;
  } else {
    id = ++last_unnamed_id_;
  }
  auto& connection = leader_.connection();
  connection.outgoing().add(publisher, *id, entry, connection.dialect().frame_size);
  unconfirmed_[publisher].add(*id, ticket);
}

void Publisher::flush() {
  try {
    if (!write_failure_) leader_.connection().flush();
  } catch (const Error& error) {
    write_failure_ = error.what();  // tend() reports it, after reading what the broker said last
  }
}

void Publisher::watch(Wait& wait) const {
  leader_.connection().watch(wait);
  if (!idle()) wait.until(progress_at_ + confirm_timeout_);
  wait.until(write_failure_ ? Instant{} : ask_for_partitions_at_);
}

}  // namespace outbox::stream
