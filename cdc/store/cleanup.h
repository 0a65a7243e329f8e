#pragma once

#include <span>
#include <string>

#include "base/store.h"
#include "cdc/slot/requirements.h"

namespace outbox {

/// Deletes or marks the rows of confirmed events, and expires marked ones. Everything here blocks and throws Error.
class Cleanup {
 public:
  /// Throws if the table or the role's privileges do not allow config.after_confirm, which must not be keep.
  Cleanup(PgConnection& sql, const DatabaseConfig& config, const MappedTable& table);

  /// Returns only when none of the rows is left to clean. A row can be in the stream before other sessions can see
  /// it, so finding none proves nothing until its transaction is visible.
  void clean(PgConnection& sql, std::span<const Receipt> receipts) const;

  /// Deletes one batch of the rows that were marked more than config.retain ago. True if there may be more.
  [[nodiscard]] bool expire(PgConnection& sql) const;

 private:
  std::string clean_sql_;
  std::string expire_sql_;
};

}  // namespace outbox
