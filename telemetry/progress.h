#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/set_aside.h"
#include "base/sink.h"
#include "base/source.h"

namespace outbox {

struct Counts {
  std::uint64_t published = 0;  ///< Retries too.
  std::uint64_t confirmed = 0;
  std::uint64_t nacked = 0;
  std::uint64_t returned = 0;
  std::uint64_t parked = 0;
  std::uint64_t deferred = 0;
  std::uint64_t scheduled = 0;
  std::uint64_t dropped = 0;
  std::uint64_t allowed = 0;  ///< Unroutable, as --allow-unroutable lets them be.
  std::uint64_t source_reconnects = 0;
  std::uint64_t sink_reconnects = 0;
  std::uint64_t unmatched = 0;       ///< Left out by --match or --to-queue.
  std::uint64_t skipped = 0;         ///< Left out by --skip-dispatched.
  std::uint64_t adjusted_times = 0;  ///< See Adjustment.
  std::uint64_t adjusted_properties = 0;
};

/// What a pipeline has done so far, and what it is waiting for.
struct Progress {
  Counts counts;
  SourceState source = SourceState::connecting;
  Lsn position;  ///< Everything before it is settled.
  Recording recording;
  std::size_t in_flight = 0;
  std::optional<Timestamp> oldest_unsettled;  ///< Its commit time.
  std::optional<Census> set_aside;            ///< Only the active relay knows.
  Clock::duration waited_for_keys{};
  bool is_limited_by_keys = false;
  std::vector<SinkCounter> sink_counters;
  bool holding = false;
  bool stopping = false;
  std::string stall_cause;  ///< Why events cannot flow; empty if they can.
};

}  // namespace outbox
