#pragma once

#include <string>

#include "publisher/broker/address.h"

namespace outbox::stream {

/// What a new stream keeps. The broker removes whole segments, the oldest first, once either limit is passed.
struct Retention {
  Duration age = 7 * 24h;                ///< 0 is no limit.
  Bytes size = mebibytes(20 * 1024ULL);  ///< 0 is no limit.
  Bytes segment_size = mebibytes(100);
};

inline constexpr Bytes kLargestSegment{3'000'000'000};  ///< The broker refuses more.

struct Config {
  BrokerConfig broker;
  std::string name = "outbox";
  Retention retention;
};

}  // namespace outbox::stream
