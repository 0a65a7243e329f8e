#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

#include "base/key_set.h"
#include "base/message.h"

namespace outbox::stream {

/// Says which event a message is, in whatever history of the database. Each message that `run` stores carries one.
struct Stamp {
  std::uint64_t slot = 0;  ///< The hash of Origin::slot.
  Lsn commit_lsn;
  std::uint64_t ordinal = 0;
  Timestamp commit_time;  ///< Differs where a restored database has reused the LSN.
  std::uint64_t id = 0;   ///< The hash of the message id. Differs where a new row filter has shifted the ordinals.

  /// Sorts in commit order.
  [[nodiscard]] std::pair<Lsn, std::uint64_t> place() const { return {commit_lsn, ordinal}; }
  friend bool operator==(const Stamp&, const Stamp&) = default;
};

}  // namespace outbox::stream
