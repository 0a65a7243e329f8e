#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cdc/catalog/wal_sender.h"
#include "cdc/source/session.h"
#include "telemetry/log.h"

namespace outbox {

/// The work that is done beside an open stream at each check interval. For one thread at a time.
class StreamCheck {
 public:
  struct Round {
    bool ping = false;                     ///< See SlotSupervisor::Task.
    std::optional<std::uint32_t> doubted;  ///< See Session::doubted_transaction().
    Stall stall;
  };

  explicit StreamCheck(const SessionParts& session)
      : slot_(session.slot), sender_(session.reader->sender_pid()), verify_(session.verify), chores_(session.chores) {}

  /// Blocks. Throws Error only if the stream has to end. A round that fails otherwise, such as behind a lock, is a
  /// warning. Gives the state of the sender, if it got so far.
  [[nodiscard]] std::optional<SenderState> perform(PgConnection& sql, const Round& round);

 private:
  std::string slot_;
  int sender_;
  decltype(SessionParts::verify) verify_;
  decltype(SessionParts::chores) chores_;
  log::Trouble trouble_;
};

}  // namespace outbox
