#include "cdc/live.h"

#include <atomic>

#include "cdc/chores.h"
#include "cdc/history.h"
#include "cdc/pg_store.h"
#include "cdc/slot_source.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

/// What outlives a connection. Only one job at a time opens or checks a stream.
struct LiveState {
  DatabaseConfig config;
  bool drain;
  std::optional<Lsn> barrier;
  std::optional<FeedIdentity> feed;
  std::atomic<Lsn> last_good;
};

/// `slot` was read before this call, so whatever it has confirmed came through an unbroken feed.
void verify_feed(PgConnection& sql, const Slot& slot, const FeedIdentity& feed, LiveState& state) {
  if (const auto cause = break_in(sql, feed)) {
    const auto where =
        fmt::format("{} after LSN {}, the last position known to be good", *cause, state.last_good.load().str());
    note_break(sql, slot.name, where);
    throw gap_error(where);
  }
  state.last_good = slot.confirmed;
}

void announce_upkeep(PgConnection& sql, const DatabaseConfig& config, const Feed& feed) {
  const auto publication = find_publication(sql, feed.identity.publication, feed.table);
  if (publication && !publication->row_filter.empty()) {
    log::warning("publication {} has a row filter, so this relay sends only rows where {}", config.publication,
                 publication->row_filter);
  }
  if (config.history != Bytes{})
    log::info("keeping {} of history for replay in slot {}_history", describe(config.history), config.slot);
  if (const auto risk = risk_to_history(sql, config.history)) log::warning("{}", risk->what());
  if (config.table && config.after_confirm != AfterConfirm::remove && !config.retain) {
    log::info("delivered rows are kept, so the table will grow; see --after-confirm and --retain");
  }
}

Session open_live(PgConnection& sql, const std::set<Oid>& types, const std::shared_ptr<LiveState>& state) {
  const auto& config = state->config;
  require_logical_wal(sql);
  const auto slot = require_slot(sql, config);
  if (state->feed) verify_feed(sql, slot, *state->feed, *state);
  if (const auto record = find_record(sql, config.slot)) {
    if (const auto cause = break_in(sql, record->feed)) note_break(sql, config.slot, *cause);
  }
  const auto feed = require_feed(sql, config, plugin_of(slot));
  require_store(sql, config, feed);
  if (state->drain && !state->barrier) state->barrier = emit_marker(sql);
  require_free(slot);

  // If another reader moves the slot meanwhile, the server starts from that later position by itself.
  StreamRange range{.start = slot.confirmed};
  if (state->barrier) range.end = *state->barrier;
  auto reader =
      std::make_unique<SlotReader>(std::make_unique<PgConnection>(sql.server(), PgConnection::Mode::replication),
                                   slot.name, feed.plugin, decoder_config(sql, config, feed, types), range);
  log::info("streaming from slot {} ({}) at confirmed LSN {}{}", slot.name, slot.plugin, slot.confirmed.str(),
            config.table ? ", table " + feed.table.name.str() : "");
  if (!state->feed) announce_upkeep(sql, config, feed);
  state->feed = feed.identity;
  state->last_good = slot.confirmed;
  return {std::move(reader), slot.name,
          [state, identity = feed.identity](PgConnection& connection, const Slot& current) {
            verify_feed(connection, current, identity, *state);
          },
          [chores = std::make_shared<Chores>(config)](PgConnection& connection, const Slot& current) {
            chores->perform(connection, current);
          }};
}

}  // namespace

std::unique_ptr<Source> make_live_source(const DatabaseConfig& config, bool drain) {
  auto state = std::make_shared<LiveState>(config, drain);
  return make_slot_source(
      config, [state](PgConnection& sql, const std::set<Oid>& types) { return open_live(sql, types, state); },
      OnLoss::reconnect);
}

}  // namespace outbox
