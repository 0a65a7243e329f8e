#include "cdc/source/stream_check.h"

#include "cdc/catalog/transactions.h"

namespace outbox {

std::optional<SenderState> StreamCheck::perform(PgConnection& sql, const Round& round) {
  std::optional<Slot> slot;
  std::optional<SenderState> sender;
  // Gives false if `work` is left for the next round.
  const auto postponable = [&](const auto& work) {
    try {
      work();
      return true;
    } catch (const Error& error) {
      // A withheld row waits for this very round.
      if (sql.broken() || round.doubted || error.fault() == Fault::gap || error.fault() == Fault::outdated) throw;
      trouble_.report(fmt::format("cannot check the slot and the table, though delivery goes on: {}", error.what()));
      return false;
    }
  };

  const bool found = postponable([&] {
    // Someone else's lock can last for hours, and a stop waits for the round.
    sql.query(round.doubted ? "SET lock_timeout = 0" : "SET lock_timeout = '1s'");
    if (round.doubted) await_visibility(sql, *round.doubted);
    slot = find_slot(sql, slot_);
    if (slot) sender = observe_sender(sql, *slot);
  });
  if (found) {
    // This finds a stream whose end we never heard of, as when only its own connection is half-open.
    if (!slot || slot->holder_pid != sender_)
      throw Error{Fault::temporary, "PostgreSQL has dropped the replication connection"};
    if (postponable([&] { verify_(sql, *slot, round.doubted.has_value()); }) && trouble_.clear())
      log::info("can check the slot and the table again");
    if (chores_) chores_(sql, *slot, round.stall);
  }
  if (round.ping && sql.server_is_closing()) throw Error{Fault::temporary, "PostgreSQL is shutting down"};
  return sender;
}

}  // namespace outbox
