#include "publisher/stream/partitioned_sink.h"

#include <algorithm>

#include "publisher/stream/sequencer.h"

namespace outbox::stream {

void PartitionedSink::serve(std::vector<std::unique_ptr<Sink>> partitions) {
  partitions_ = std::move(partitions);
  if (!origin_) return;
  for (const auto& partition : partitions_) partition->follow(*origin_);
}

void PartitionedSink::follow(const Origin& origin) {
  origin_ = origin;
  for (const auto& partition : partitions_) partition->follow(origin);
}

void PartitionedSink::tend(Instant now, std::vector<Outcome>& outcomes) {
  for (const auto& partition : partitions_) partition->tend(now, outcomes);
}

void PartitionedSink::take_back() {
  for (const auto& partition : partitions_) partition->take_back();
}

void PartitionedSink::publish(Ticket ticket, const Message& message) {
  partition_of(message).publish(ticket, message);
  ++unwritten_;
}

// Partitions split one write into many, and a small one costs the broker as much as a large one. So a write is followed
// by a pause for each of its messages. The pauses grow only if more than 50,000 messages come in a second.
void PartitionedSink::flush(Instant now) {
  is_pausing_ = unwritten_ > 0 && now < write_at_ && ready();
  if (is_pausing_) return;
  for (const auto& partition : partitions_) partition->flush(now);
  const auto longest = 2ms * (std::ssize(partitions_) - 1);
  if (unwritten_ > 0) write_at_ = now + std::min<Clock::duration>(20us * std::exchange(unwritten_, 0), longest);
}

void PartitionedSink::watch(Wait& wait) const {
  Wait wanted;
  for (const auto& partition : partitions_) partition->watch(is_pausing_ ? wanted : wait);
  if (!is_pausing_) return;
  wait.until(std::min(write_at_, wanted.deadline()));
  for (const auto& socket : wanted.sockets()) {
    if (socket.events == POLLIN) wait.readable(socket.fd);
  }
}

bool PartitionedSink::ready() const { return is_serving() && std::ranges::all_of(partitions_, &Sink::ready); }

bool PartitionedSink::connected() const { return is_serving() && std::ranges::all_of(partitions_, &Sink::connected); }

std::string PartitionedSink::stall_cause() const {
  for (const auto& partition : partitions_) {
    if (auto cause = partition->stall_cause(); !cause.empty()) return cause;
  }
  return {};
}

std::vector<SinkCounter> PartitionedSink::counters() const {
  auto sums = Sequencer{}.counters();
  for (const auto& partition : partitions_) {
    for (std::size_t index = 0; const auto& counter : partition->counters()) sums.at(index++).value += counter.value;
  }
  return sums;
}

}  // namespace outbox::stream
