#pragma once

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "base/origin.h"
#include "publisher/stream/protocol.h"
#include "publisher/stream/stamp.h"

// From an event's place in the WAL to the name and id under which it is published. Relays of different releases have to
// give an event the same ones, so none of this can change.
namespace outbox::stream {

/// A commit record is longer than 32 bytes, so the rest of its LSN still tells it from the next.
inline constexpr unsigned kUnusedLsnBits = 5;
/// Together they leave the sign bit free, since Java's client shows ids as signed.
inline constexpr unsigned kLsnBits = 32;
inline constexpr unsigned kOrdinalBits = 30;
inline constexpr std::uint64_t kLastOrdinalOfAnEra = (std::uint64_t{1} << kOrdinalBits) - 1;

/// Never 0, which the broker also gives for a name that it does not know.
[[nodiscard]] inline PublishingId id_of(Lsn commit_lsn, std::uint64_t ordinal) {
  const auto commit = (commit_lsn.offset() >> kUnusedLsnBits) & ((std::uint64_t{1} << kLsnBits) - 1);
  return 1 + (commit << kOrdinalBits | (ordinal & kLastOrdinalOfAnEra));
}

[[nodiscard]] inline PublishingId id_of(const Stamp& stamp) { return id_of(stamp.commit_lsn, stamp.ordinal); }

/// The part of an event's place that does not fit an id, and so goes in the publisher's name.
struct Era {
  std::int64_t timeline = 0;
  std::uint64_t of_lsns = 0;
  std::uint64_t of_ordinals = 0;

  [[nodiscard]] static Era of(std::int64_t timeline, Lsn commit_lsn, std::uint64_t ordinal) {
    return {timeline, commit_lsn.offset() >> (kUnusedLsnBits + kLsnBits), ordinal >> kOrdinalBits};
  }

  /// A publisher's name is this and a generation. `writer` is one of writers_of().
  [[nodiscard]] std::string name_prefix(const std::string& writer) const {
    return fmt::format("outbox-relay/{}/{}/{}.{}/", writer, timeline, of_lsns, of_ordinals);
  }
  friend bool operator==(const Era&, const Era&) = default;
};

/// The slot in each known run of its server, newest first. The last stands for all that came before.
[[nodiscard]] inline std::vector<std::string> writers_of(const Origin& origin) {
  std::vector<std::string> writers;
  writers.reserve(origin.server_starts.size() + 1);
  for (const auto start : origin.server_starts)
    writers.push_back(fmt::format("{}@{}", origin.slot, start.time_since_epoch().count()));
  writers.push_back(origin.slot);
  return writers;
}

/// The index among those of the run that made a commit.
[[nodiscard]] inline std::size_t writer_of(const Origin& origin, Timestamp commit_time) {
  const auto& starts = origin.server_starts;
  const auto start = std::ranges::find_if(starts, [&](Timestamp time) { return time <= commit_time; });
  return static_cast<std::size_t>(start - starts.begin());
}

}  // namespace outbox::stream
