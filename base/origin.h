#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "base/position.h"

namespace outbox {

/// Where each ancestor of a server's timeline was left, at a failover or a recovery.
using TimelineEnds = std::map<std::int64_t, Lsn>;

/// The WAL that a live stream is read from, for a destination that tells events apart by their place in it.
struct Origin {
  std::string slot;  ///< With the cluster's identifier, so the same on a standby or in a restored copy.
  std::int64_t timeline = 1;
  TimelineEnds ancestors;
  Position resume;  ///< What is settled, and so is not handed out.
  /// The last few, the present one first. Nothing else tells a copy of the server's disk from the original.
  std::vector<Timestamp> server_starts;

  /// The timeline that wrote the record at `lsn`. A failover does not change the answer.
  [[nodiscard]] std::int64_t timeline_of(Lsn lsn) const {
    for (const auto& [ancestor, end] : ancestors) {
      if (lsn < end) return ancestor;
    }
    return timeline;
  }
};

}  // namespace outbox
