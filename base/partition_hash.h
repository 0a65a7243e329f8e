#pragma once

#include <cstdint>
#include <string_view>

// Which of several parallel consumers an event is for. Keys would move if any of this changed.
namespace outbox {

/// The broker's work for a message grows with the number of bindings, and a partitioned queue has one for each bucket.
inline constexpr std::uint32_t kBuckets = 16;
/// It is always text, since a binding does not match the number 5 with "5".
inline constexpr std::string_view kBucketHeader = "outbox_bucket";

/// MurmurHash3 x86-32 with the seed 104729, as RabbitMQ's stream clients for Java, Go and .NET have it.
[[nodiscard]] std::uint32_t partition_hash(std::string_view key);

}  // namespace outbox
