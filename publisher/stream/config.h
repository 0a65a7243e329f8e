#pragma once

#include <optional>
#include <string>

#include "base/destination_record.h"
#include "publisher/broker/address.h"

namespace outbox::stream {

/// What a new stream keeps. The broker removes whole segments, the oldest first, once either limit is passed.
struct Retention {
  Duration age = 7 * 24h;                ///< 0 is no limit.
  Bytes size = mebibytes(20 * 1024ULL);  ///< 0 is no limit.
  Bytes segment_size = mebibytes(100);
};

inline constexpr Bytes kLargestSegment{3'000'000'000};  ///< The broker refuses more.

/// The names of a super stream's partitions, in the order in which a hash chooses among them.
using Partitions = std::vector<std::string>;

struct Config {
  BrokerConfig broker;
  std::string name = "outbox";  ///< Of a stream or a super stream.
  DestinationRecord record;

  // These are for `init`.
  bool is_dry_run = false;
  Retention retention;
  std::optional<std::size_t> partitions;
  std::vector<BrokerAddress> amqp_addresses;  ///< Of the same broker, if they were given.

  [[nodiscard]] std::string subject_in_record() const { return "stream " + name; }
};

/// A stream that is written to: a plain one, or one partition of a super stream.
struct Target {
  BrokerConfig broker;
  std::string stream;
  std::string whole;      ///< What the user calls it.
  Partitions partitions;  ///< Of the whole. Empty for a plain stream.
};

}  // namespace outbox::stream
