#pragma once

#include <map>
#include <optional>
#include <span>

#include "base/wait.h"
#include "cdc/store/cleanup.h"

// Everything here blocks and throws Error.
namespace outbox {

/// Nothing if the table has just been dropped. An error names the table.
[[nodiscard]] std::optional<Cleanup> cleanup_for(PgConnection& sql, const CleanupConfig& config,
                                                 const CapturedTable& table);

/// Clean-up for all the tables of a slot. Each is looked at when it is first needed, so drop this after an Error.
class SlotCleanup {
 public:
  SlotCleanup(PgConnection& sql, CaptureConfig capture, const CleanupConfig& config);

  /// See Cleanup. The rows of a table that is gone need none.
  void clean(PgConnection& sql, std::span<const Receipt> receipts);

  /// Deletes old rows, table after table. False if `deadline` came first; the next call then goes on from there.
  [[nodiscard]] bool expire(PgConnection& sql, Instant deadline);

 private:
  /// Null if the table is not there.
  Cleanup* of(PgConnection& sql, CapturedTable& table);

  CaptureConfig capture_;
  CleanupConfig config_;
  CapturedTables tables_;
  std::map<TableNumber, std::optional<Cleanup>> cleanups_;
  std::size_t next_to_expire_ = 0;
};

}  // namespace outbox
