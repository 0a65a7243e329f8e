#include "tests/support/stream_reader.h"

#include <algorithm>
#include <span>

#include "tests/support/amqp.h"
#include "tests/support/sandbox.h"

namespace outbox::test {

namespace {

// A backfill's messages have no place in the WAL, and go by the number in their body.
std::pair<std::uint64_t, std::int64_t> rank_of(const Message& message) {
  if (message.headers.contains("outbox_lsn")) return {parse_lsn(message.lsn()), message.seq()};
  return {0, std::strtol(message.body.c_str(), nullptr, 10)};
}

Messages merged(const std::vector<Messages>& partitions) {
  std::vector<std::span<const Message>> rests(partitions.begin(), partitions.end());
  for (Messages all;;) {
    std::erase_if(rests, [](const auto& rest) { return rest.empty(); });
    if (rests.empty()) return all;
    auto& first = *std::ranges::min_element(rests, {}, [](const auto& rest) { return rank_of(rest.front()); });
    all.push_back(first.front());
    first = first.subspan(1);
  }
}

}  // namespace

Strings StreamReader::partitioning(int count) const {
  const Strings flags = {"--partitions", std::to_string(count)};
  return sandbox_.broker.version() < std::pair{3, 13} ? flags + Strings{"--amqp", sandbox_.amqp_url} : flags;
}

void StreamReader::partition(int count) {
  const Outcome outcome =
      sandbox_.command(Strings{"init", "--only", "stream", "--stream-segment-size", "20kB"} + partitioning(count));
  if (outcome.status != 0) throw std::runtime_error("init made no super stream: " + outcome.err);
  expect_partitions(count);
}

void StreamReader::expect_partitions(int count) {
  places_.clear();
  for (int index = 0; index < count; ++index) places_.push_back({std::string{kStream} + "-" + std::to_string(index)});
}

int StreamReader::port() const { return sandbox_.broker.stream_port(); }

Strings StreamReader::flags(int via) const {
  return {"--stream-url", sandbox_.broker.stream_url(sandbox_.name, {.port = via})};
}

Messages StreamReader::take(std::size_t count) {
  std::vector<Messages> partitions(places_.size());
  std::size_t taken = 0;
  wait_until(std::to_string(count) + " messages are stored", [&] {
    for (auto partition = partitions.begin(); Messages & more : take_by_partition()) {
      taken += more.size();
      std::ranges::move(more, std::back_inserter(*partition++));
    }
    return taken >= count;
  });
  return partitions.size() == 1 ? partitions.front() : merged(partitions);
}

std::vector<Messages> StreamReader::take_by_partition() {
  std::vector<Messages> partitions;
  for (Place& place : places_) {
    for (const Message& message : partitions.emplace_back(read_on(place))) {
      const auto key = message.headers.find("aggregate_id");
      if (key != message.headers.end() &&
          homes_.try_emplace(key->second.text, place.stream).first->second != place.stream)
        throw std::runtime_error("aggregate " + key->second.text + " is in two partitions");
    }
  }
  return partitions;
}

Messages StreamReader::read_on(Place& place) {
  const std::string end = "end " + unique_name();
  sandbox_.publish_empty(place.stream, end);
  std::optional<Consumer> consumer;
  Message message;
  // A node of a cluster takes connections before it has started its replica again.
  wait_until("the node's replica of the stream runs", [&] {
    try {
      consumer.emplace(sandbox_.broker.url(sandbox_.name), place.stream, StreamStart{place.next_offset});
      message = consumer->take(1).front();
      return true;
    } catch (const std::runtime_error& error) {
      if (std::string_view{error.what()}.find("a running replica") == std::string_view::npos) throw;
      return false;
    }
  });
  for (Messages messages;; message = consumer->take(1).front()) {
    place.next_offset = std::stoll(message.headers.extract("x-stream-offset").mapped().text) + 1;
    if (message.id() == end) return messages;
    if (!message.id().starts_with("end ")) messages.push_back(std::move(message));
  }
}

void StreamReader::mark(const std::string& id) { sandbox_.publish_empty(places_.front().stream, id); }

}  // namespace outbox::test
