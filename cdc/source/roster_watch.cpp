#include "cdc/source/roster_watch.h"

namespace outbox {

RosterWatch::RosterWatch(PostgresAddress server, std::string slot, RosterState state)
    : looker_(new Looker{std::move(server), std::move(slot)}), known_(std::move(state)) {}

RosterWatch::News RosterWatch::hear_of(const std::string& slot, Lsn commit) {
  if (looking_.finished()) {
    const auto state = looking_.take();
    has_changed_ = state.digest != known_.digest;
    known_.horizon = state.horizon;
  }
  if (has_changed_) return News::changed;
  if (slot != looker_->slot || commit < known_.horizon) return News::none;
  if (!looking_.started()) {
    looking_.start([looker = looker_] {
      if (!looker->sql) looker->sql.emplace(looker->server);
      return read_roster_state(*looker->sql, looker->slot);
    });
  }
  return News::unknown;
}

}  // namespace outbox
