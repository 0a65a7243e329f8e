#pragma once

#include <endian.h>

#include <array>
#include <concepts>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

#include "base/error.h"

namespace outbox {

template <std::unsigned_integral Integer>
void store_big_endian(char* place, Integer value) {
  const auto word = htobe64(value);
  std::memcpy(place, reinterpret_cast<const char*>(&word) + sizeof word - sizeof value, sizeof value);
}

template <std::unsigned_integral Integer>
void append_big_endian(std::string& out, Integer value) {
  std::array<char, sizeof value> bytes{};
  store_big_endian(bytes.data(), value);
  out.append(bytes.data(), bytes.size());
}

/// Overwrites what append_big_endian() left at `offset`, for a length that is known only later.
inline void patch_big_endian(std::string& out, std::size_t offset, std::uint32_t value) {
  store_big_endian(&out[offset], value);
}

/// Reads the fields of a frame. Throws Error rather than read past the end. Views point into the frame.
/// `Peer` names the sender, and the software whose versions a report needs.
template <typename Peer>
class FieldReader {
 public:
  explicit FieldReader(std::string_view frame) : rest_(frame) {}

  std::string_view bytes(std::size_t count) {
    if (count > rest_.size()) damaged("it ends too early");
    const std::string_view taken{rest_.begin(), rest_.begin() + count};
    rest_.remove_prefix(count);
    return taken;
  }

  char letter() { return bytes(1).front(); }

  template <std::unsigned_integral Integer>
  Integer integer() {
    Integer value = 0;
    for (const char byte : bytes(sizeof value))
      value = static_cast<Integer>(value << 8U | static_cast<unsigned char>(byte));
    return value;
  }

  std::string_view c_string() {
    const auto text = bytes(rest_.find('\0'));
    bytes(1);
    return text;
  }

  [[nodiscard]] std::string_view rest() const { return rest_; }

  /// Kept out of line, so that the readers above stay small enough to be inlined for every field.
  [[noreturn, gnu::cold, gnu::noinline]] static void damaged(std::string_view why) {
    throw Error{Fault::temporary, std::string{"cannot read a frame of "}.append(Peer::kName).append(": ").append(why),
                std::string{"nothing was skipped; if it recurs, report it with the versions of "} + Peer::kSoftware};
  }

 private:
  std::string_view rest_;
};

struct WalSender {
  static constexpr const char* kName = "the replication stream";
  static constexpr const char* kSoftware = "PostgreSQL and the plugin";
};
using FrameReader = FieldReader<WalSender>;

}  // namespace outbox
