#pragma once

#include <string>

#include "base/key_set.h"
#include "base/message.h"
#include "base/position.h"
#include "cdc/pg/connection.h"

namespace outbox {

/// What the relay of a slot had done with its events at one moment, to answer "did it go out?".
class DeliveryState {
 public:
  /// Blocks; throws Error.
  DeliveryState(PgConnection& sql, const std::string& slot);

  [[nodiscard]] bool is_settled(const Message& message) const {
    return settled_.covers(message.transaction->commit_lsn, message.ordinal);
  }
  /// "parked" or "deferred"; nothing if it is neither.
  [[nodiscard]] std::optional<std::string> set_aside_as(const Message& message) const;

 private:
  Position settled_;
  KeySet parked_;  ///< Hashes of ids.
  KeySet deferred_;
};

}  // namespace outbox
