#pragma once

#include <map>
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
  /// Nothing if the message with that id is not set aside.
  [[nodiscard]] std::optional<SetAsideKind> set_aside_as(const std::string& id) const;

 private:
  Position settled_;
  std::map<SetAsideKind, KeySet> set_aside_;  ///< Hashes of ids.
};

}  // namespace outbox
