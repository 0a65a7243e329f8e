#pragma once

#include <optional>
#include <span>
#include <string>

#include "cdc/store/row_finder.h"

namespace outbox {

enum class AfterConfirm { keep, remove, mark };

struct CleanupConfig {
  AfterConfirm after_confirm = AfterConfirm::keep;
  std::optional<Duration> retain;  ///< How long marked rows stay.

  [[nodiscard]] bool is_on() const { return after_confirm != AfterConfirm::keep; }
  /// Those that it takes on a table, as GRANT lists them.
  [[nodiscard]] std::string privileges() const {
    if (after_confirm != AfterConfirm::mark) return is_on() ? "SELECT, DELETE" : "";
    return retain ? "SELECT, UPDATE, DELETE" : "SELECT, UPDATE";
  }
};

/// Deletes or marks the rows of confirmed events, and expires marked ones. Everything here blocks and throws Error.
class Cleanup {
 public:
  /// Throws if the table or the role's privileges do not allow config.after_confirm, which must not be keep.
  Cleanup(PgConnection& sql, const CleanupConfig& config, const MappedTable& table);

  /// Returns only when none of the rows is left to clean. A row can be in the stream before other sessions can see
  /// it, so finding none proves nothing until its transaction is visible.
  void clean(PgConnection& sql, std::span<const Receipt* const> receipts);

  /// Deletes one batch of the rows that were marked more than config.retain ago. True if there may be more.
  [[nodiscard]] bool expire(PgConnection& sql) const;

 private:
  [[nodiscard]] std::string statement_for(const std::string& condition) const;
  void change(PgConnection& sql, std::span<const RowFinder::Key> keys, const std::string& xids) const;

  RowFinder finder_;
  std::string change_sql_;        ///< Ends where the condition goes.
  std::string is_same_sql_;       ///< A new table under the old name has other events, which may have the same ids.
  std::string for_triggers_sql_;  ///< A condition that holds, and is tested before any row is changed.
  std::string expire_sql_;
  bool warned_of_lost_ids_ = false;
};

}  // namespace outbox
