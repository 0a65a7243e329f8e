#pragma once

#include <set>
#include <string>

#include "base/event.h"
#include "base/key_set.h"
#include "cdc/pg/connection.h"

namespace outbox {

/// Keeps a replay or a backfill from overtaking the events that a slot had set aside when it began.
class OvertakingGuard {
 public:
  /// Blocks; throws Error.
  OvertakingGuard(PgConnection& sql, const std::string& slot);

  /// Whether the event may go. It is asked in the order in which a key's events are sent, so an event that is itself
  /// set aside is then in the way no longer. A row of the table has no place in commit order, so it counts as the last.
  [[nodiscard]] bool lets_pass(const Event& event, const std::string& id, OrderingKey key, Route route);

 private:
  static constexpr Route kEveryRoute = ~Route{0};

  struct Obstacle {
    OrderingKey key;
    Route for_route;
    Lsn commit_lsn;
    std::uint64_t ordinal;
    std::uint64_t id_hash;
    friend auto operator<=>(const Obstacle&, const Obstacle&) = default;
  };

  std::set<Obstacle> obstacles_;
  KeySet passed_;  ///< The ids of those that were obstacles. They may be asked about again.
};

}  // namespace outbox
