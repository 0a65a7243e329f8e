#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/units.h"

namespace outbox {

/// A byte position in PostgreSQL's write-ahead log. The default, 0/0, means "none" and sorts first.
class Lsn {
 public:
  constexpr Lsn() = default;
  constexpr explicit Lsn(std::uint64_t offset) : offset_(offset) {}

  /// Reads PostgreSQL's spelling, such as 16/B374D848, in either letter case.
  [[nodiscard]] static std::optional<Lsn> parse(std::string_view text);

  [[nodiscard]] std::string str() const;
  [[nodiscard]] constexpr std::uint64_t offset() const { return offset_; }

  /// Both stop at zero.
  [[nodiscard]] constexpr Bytes since(Lsn earlier) const {
    return {offset_ > earlier.offset_ ? offset_ - earlier.offset_ : 0};
  }
  [[nodiscard]] constexpr Lsn before(Bytes distance) const {
    return Lsn{offset_ > distance.count ? offset_ - distance.count : 0};
  }

  friend constexpr auto operator<=>(Lsn, Lsn) = default;

 private:
  std::uint64_t offset_ = 0;
};

}  // namespace outbox
