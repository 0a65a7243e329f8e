#include "base/partition_hash.h"

#include <bit>

namespace outbox {
namespace {

/// Up to four bytes, the first being the least significant.
std::uint32_t scrambled_block(std::string_view bytes) {
  std::uint32_t block = 0;
  for (auto index = bytes.size(); index-- > 0;) block = block << 8U | static_cast<unsigned char>(bytes[index]);
  return std::rotl(block * 0xCC9E2D51U, 15) * 0x1B873593U;
}

}  // namespace

std::uint32_t partition_hash(std::string_view key) {
  const auto length = static_cast<std::uint32_t>(key.size());
  std::uint32_t hash = 104'729;
  for (; key.size() >= 4; key.remove_prefix(4))
    hash = std::rotl(hash ^ scrambled_block(key.substr(0, 4)), 13) * 5 + 0xE6546B64U;
  hash ^= scrambled_block(key) ^ length;
  hash = (hash ^ hash >> 16U) * 0x85EBCA6BU;
  hash = (hash ^ hash >> 13U) * 0xC2B2AE35U;
  return hash ^ hash >> 16U;
}

}  // namespace outbox
