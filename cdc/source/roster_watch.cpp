#include "cdc/source/roster_watch.h"

#include "cdc/catalog/transactions.h"

namespace outbox {

RosterWatch::RosterWatch(PostgresAddress server, std::string slot, RosterState state)
    : looker_(new Looker{std::move(server), std::move(slot)}), known_(std::move(state)) {}

RosterWatch::News RosterWatch::hear_of(const std::string& slot, std::uint32_t xid) {
  if (looking_.finished()) {
    auto state = looking_.take();
    has_changed_ = state.digest != known_.digest;
    known_ = std::move(state);
  }
  if (has_changed_) return News::changed;
  if (slot != looker_->slot || known_.includes.contains(xid)) return News::none;
  if (!looking_.started()) {
    looking_.start([looker = looker_, xid] {
      if (!looker->sql) looker->sql.emplace(looker->server);
      await_visibility(*looker->sql, xid);
      return read_roster_state(*looker->sql, looker->slot);
    });
  }
  return News::unknown;
}

}  // namespace outbox
