#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>

#include "base/job.h"
#include "cdc/catalog/transactions.h"

namespace outbox {

/// Makes an event wait until the catalog has been verified at a moment when its transaction was visible. One look
/// covers a whole backlog. No call blocks. wal2json needs that where ids name their table, since it gives only the name
/// of a row's table: if that had passed to another one, the row would go out with the first one's ids.
class CatalogGuard {
 public:
  /// `verify` throws if the stream is not to be trusted. Without `awaits_commits`, a transaction that is not visible
  /// yet is let through: a relay that counts as a synchronous standby would wait for a commit that waits for the relay.
  CatalogGuard(PostgresAddress server, std::function<void(PgConnection&)> verify, bool awaits_commits);

  /// While this is false, the main loop will be woken to ask again. Throws what a look threw.
  [[nodiscard]] bool admits(std::uint32_t xid);

  [[nodiscard]] bool is_looking() const { return looking_.started() && !looking_.finished(); }

 private:
  /// The transactions that had ended before a look.
  struct Snapshot {
    std::uint32_t asked_for = 0;
    EndedTransactions ended;

    [[nodiscard]] bool covers(std::uint32_t xid) const { return xid == asked_for || ended.contains(xid); }
  };

  struct Looker {
    PostgresAddress server;
    std::function<void(PgConnection&)> verify;
    bool awaits_commits;
    std::optional<PgConnection> sql;
    Instant rests_until;

    Snapshot look(std::uint32_t xid);
  };

  std::shared_ptr<Looker> looker_;
  Job<Snapshot> looking_;
  std::optional<Snapshot> verified_;
};

}  // namespace outbox
