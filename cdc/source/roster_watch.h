#pragma once

#include <memory>
#include <optional>
#include <string>

#include "base/job.h"
#include "cdc/record/roster.h"

namespace outbox {

/// Any role can write the message that tells of a change of a roster, so this asks the roster itself. One look covers
/// all such messages in a backlog. No call blocks.
class RosterWatch {
 public:
  /// The stream's tables were read after `state`.
  RosterWatch(PostgresAddress server, std::string slot, RosterState state);

  enum class News { none, unknown, changed };
  /// For such a message in the committed transaction `xid`. While that is unknown, the main loop will be woken
  /// to ask again. Throws what a look threw.
  [[nodiscard]] News hear_of(const std::string& slot, std::uint32_t xid);

 private:
  struct Looker {
    PostgresAddress server;
    std::string slot;
    std::optional<PgConnection> sql;
  };

  std::shared_ptr<Looker> looker_;
  RosterState known_;
  Job<RosterState> looking_;
  bool has_changed_ = false;
};

}  // namespace outbox
