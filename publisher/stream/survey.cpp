#include "publisher/stream/survey.h"

#include <algorithm>

namespace outbox::stream {
namespace {

/// How far the broker's clock may be behind the database's before events are stored twice.
constexpr Duration kMostClockSkew = 24h;
constexpr Offset kFirstStride = 64;

std::uint64_t hash_of(const Stamp& stamp) {
  std::string bytes;
  const auto time = static_cast<std::uint64_t>(stamp.commit_time.time_since_epoch().count());
  for (const auto part : {stamp.commit_lsn.offset(), stamp.ordinal, time, stamp.id}) append_big_endian(bytes, part);
  return stable_hash(bytes);
}

// A stream can only be read forwards, so this steps back in strides that double.
void gather_evidence(Leader& leader, const Question& question, Survey& found) {
  const auto start = leader.first_offset();
  if (!start) return;
  // An event is not stored before it is committed, so there is no need to read all that other publishers have written.
  const auto horizon = question.first.commit_time - (question.first_id <= found.sequence ? kMostClockSkew : 0s);
  bool is_far_enough = false;
  Offset reached = std::numeric_limits<Offset>::max();
  std::optional<Stamp> latest;
  const auto take = [&](const Page& page) {
    reached = std::min(reached, page.first_offset);
    is_far_enough = is_far_enough || page.written_at < horizon;
    for (const auto& stamp : page.stamps) {
      if (stamp.slot != question.first.slot) continue;
      latest = stamp;
      if (stamp.place() >= question.first.place()) found.stored.add(stamp);
      if (stamp.place() <= question.first.place()) is_far_enough = true;
    }
  };
  take(leader.last_page());
  found.tail = latest;
  for (Offset stride = kFirstStride; !is_far_enough && reached > *start; stride *= 2) {
    const auto end = reached;
    reached -= std::min(stride, end - *start);
    leader.read(reached, end, take);
    if (!found.tail) found.tail = latest;
  }
}

}  // namespace

void Evidence::add(const Stamp& stamp) {
  hashes_.insert(hash_of(stamp));
  furthest_ = std::max(furthest_, stamp.place());
}

bool Evidence::contains(const Stamp& stamp) const { return !ends_before(stamp) && hashes_.contains(hash_of(stamp)); }

// The sequence is asked for before the stream is read. Whatever is written meanwhile has a higher id, and so is dropped
// by the broker if it is sent again. That holds only under the same name, hence the last look at the next one.
Survey survey(Leader& leader, const Question& question) {
  const auto name = [&](unsigned generation) { return question.name_prefix + std::to_string(generation); };
  for (auto generation = question.least_generation;; ++generation) {
    if (leader.sequence_of(name(generation + 1)) > 0) continue;
    leader.publish_as(name(generation));
    Survey found{generation, leader.sequence_of(name(generation))};
    if (found.sequence > 0) leader.await_replication();
    gather_evidence(leader, question, found);
    if (leader.sequence_of(name(generation + 1)) == 0) return found;
  }
}

}  // namespace outbox::stream
