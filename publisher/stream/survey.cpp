#include "publisher/stream/survey.h"

#include <algorithm>

#include "publisher/stream/numbering.h"

namespace outbox::stream {
namespace {

/// How far the broker's clock may be behind the database's before events are stored twice.
constexpr Duration kMostClockSkew = 24h;
constexpr Offset kFirstStride = 64;
/// A restore can take away the record of a name, so with a new one the slot's last message is looked for in any case.
constexpr Offset kLongestStrideForATail = 4096;

std::uint64_t hash_of(const Stamp& stamp) {
  std::string bytes;
  const auto time = static_cast<std::uint64_t>(stamp.commit_time.time_since_epoch().count());
  for (const auto part : {stamp.commit_lsn.offset(), stamp.ordinal, time, stamp.id}) append_big_endian(bytes, part);
  return stable_hash(bytes);
}

/// Under any generation of a name.
PublishingId highest_id(Leader& leader, const std::string& name_prefix) {
  PublishingId highest = leader.sequence_of(name_prefix + "0");
  for (unsigned generation = 1;; ++generation) {
    const auto sequence = leader.sequence_of(name_prefix + std::to_string(generation));
    if (sequence == 0) return highest;
    highest = std::max(highest, sequence);
  }
}

/// Whether the last timeline that the slot stored anything from went on beyond the point at which the database left it.
bool goes_past_a_fork(Leader& leader, const std::vector<Fork>& forks) {
  for (const auto& fork : forks) {
    if (const auto highest = highest_id(leader, fork.name_prefix)) return highest > fork.last_id;
  }
  return false;
}

/// Is shown pages from the end of the stream backwards, and says when the rest cannot matter.
///
/// A slot's stamps are not always in order: a restore, the late messages of a replaced primary's relay, or an event
/// that was invalid the first time can put an early one after later ones. So where the broker has counted events that
/// have not been found yet, an early stamp ends the search only on a page that is older than the first event.
class Search {
 public:
  /// `counted` is the highest id that the broker has seen under any generation or earlier form of the name.
  Search(const Question& question, PublishingId counted, Survey& found)
      : question_(question), counted_(counted), found_(found) {}

  void take(const Page& page) {
    const auto& first = question_.first;
    const bool expects_events = id_of(first) <= counted_;
    // An event is not stored before it is committed, so there is no need to read all that other publishers have
    // written.
    const bool is_older = page.written_at < first.commit_time;
    is_surely_older_ = is_surely_older_ || page.written_at < first.commit_time - kMostClockSkew;
    has_passed_first_ = has_passed_first_ || (is_older && !expects_events);
    for (const auto& stamp : page.stamps) {
      if (stamp.slot != first.slot) continue;
      latest_ = stamp;
      if (stamp.place() <= first.place() && (is_older || !expects_events)) has_passed_first_ = true;
      if (stamp.place() < first.place()) continue;
      found_.stored.add(stamp);
      highest_found_ = std::max(highest_found_, id_of(stamp));
    }
  }

  /// To be asked after each stride.
  bool is_over(Offset next_stride) {
    if (!found_.tail) found_.tail = latest_;
    const bool misses_tail = !found_.tail && (counted_ > question_.reached_id || found_.goes_past_a_fork ||
                                              (found_.sequence == 0 && next_stride <= kLongestStrideForATail));
    const bool has_all = highest_found_ >= counted_ && found_.stored.contains(question_.first);
    return has_all || is_surely_older_ || (has_passed_first_ && !misses_tail);
  }

 private:
  const Question& question_;
  PublishingId counted_;
  Survey& found_;
  std::optional<Stamp> latest_;
  PublishingId highest_found_ = 0;
  bool has_passed_first_ = false;
  bool is_surely_older_ = false;
};

// A stream can only be read forwards, so this steps back in strides that double.
void gather_evidence(Leader& leader, const Question& question, Survey& found) {
  auto counted = std::max(found.sequence, highest_id(leader, question.name_prefix));
  for (const auto& earlier : question.earlier_prefixes) counted = std::max(counted, highest_id(leader, earlier));
  found.goes_past_a_fork = counted == 0 && goes_past_a_fork(leader, question.forks);
  const auto start = leader.first_offset();
  if (!start) return;
  Search search{question, counted, found};
  Offset reached = std::numeric_limits<Offset>::max();
  const auto take = [&](const Page& page) {
    reached = std::min(reached, page.first_offset);
    search.take(page);
  };
  take(leader.last_page());
  for (Offset stride = kFirstStride; !search.is_over(stride) && reached > *start; stride *= 2) {
    const auto end = reached;
    reached -= std::min(stride, end - *start);
    leader.read(reached, end, take);
  }
  // If it were from this timeline, one of the names would have counted it.
  const auto& tail = found.tail;
  if (counted == 0 && tail && question.last_fork && tail->commit_lsn >= *question.last_fork &&
      tail->commit_time >= question.names_known_since)
    found.goes_past_a_fork = true;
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
