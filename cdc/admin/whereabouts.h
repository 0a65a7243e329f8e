#pragma once

#include <string>

#include "base/key_set.h"
#include "base/message.h"
#include "base/position.h"
#include "cdc/pg/connection.h"

namespace outbox {

/// What the relay of a slot had done with its events at one moment, to answer "did it go out?".
class Whereabouts {
 public:
  /// Blocks; throws Error.
  Whereabouts(PgConnection& sql, const std::string& slot);

  [[nodiscard]] bool is_settled(const Message& message) const {
    return settled_.covers(message.transaction->commit_lsn, message.ordinal);
  }
  /// Its name, or "unknown" if this role may not read both tables. Nothing if the event is on neither.
  [[nodiscard]] std::optional<std::string> shelf_of(const Message& message) const;

 private:
  Position settled_;
  KeySet parked_;  ///< Hashes of ids.
  KeySet deferred_;
  bool knows_shelves_ = true;
};

}  // namespace outbox
