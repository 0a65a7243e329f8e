#pragma once

#include "publisher/stream/cluster.h"

// Telling a stream from a super stream, and making sure that keys stay in their partitions. Whatever takes a connection
// that is not const blocks. Failures throw Error.
namespace outbox::stream {

/// What the broker has under a name.
struct Found {
  Code code = Code::ok;   ///< Of the question for a plain stream, unless there are partitions.
  Partitions partitions;  ///< Whatever is bound to the super stream now.

  [[nodiscard]] bool is_plain() const {
    return partitions.empty() && code != Code::no_such_stream && code != Code::access_refused;
  }
};

[[nodiscard]] Found look_up(Connection& connection, const std::string& name);

/// NAME-0, NAME-1 and so on.
[[nodiscard]] Partitions numbered_partitions(const std::string& name, std::size_t count);

/// False while a super stream is being made, and if it has lost a partition that leaves a trace.
[[nodiscard]] bool looks_whole(Connection& connection, const std::string& name, const Partitions& partitions);

/// The stream, or each of its partitions. The first list that is found is recorded, and any other is a SetupError.
[[nodiscard]] std::vector<Target> find_targets(Connection& connection, const Config& config);

/// Throws a SetupError unless the broker still has what the target is, or is a part of.
void require_unchanged(const Connection& connection, const Target& target, const Found& found);

}  // namespace outbox::stream
