#include "cdc/source/live_source.h"

#include <atomic>

#include "base/text.h"
#include "cdc/slot/warnings.h"
#include "cdc/source/slot_source.h"
#include "cdc/source/upkeep.h"
#include "cdc/store/postgres_store.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

/// What outlives a connection. Only one job at a time opens or checks a stream.
struct LiveState {
  DatabaseConfig config;
  bool drain;
  std::function<void(const SlotFigures&)> observer;
  bool may_replicate = false;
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

void announce(PgConnection& sql, const DatabaseConfig& config, const Slot& slot, const Feed& feed) {
  if (config.table) log::info("columns: {}", feed.mapped.description);
  if (!config.message_prefix.empty())
    log::info("relaying logical messages with prefix {}", cite(config.message_prefix));
  if (config.history != Bytes{}) {
    log::info("keeping {} of history for replay in slot {}_history", describe(config.history), config.slot);
  }
  if (config.table && config.after_confirm != AfterConfirm::remove && !config.retain) {
    log::info("delivered rows are kept, so the table will grow; see --after-confirm and --retain");
  }
  Findings findings;
  advise(sql, config, &slot, findings);
  for (const auto& finding : findings) {
    if (finding.status != Finding::Status::ok) log::warning("{}; {}", finding.cause, finding.fix);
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
  if (slot.holder_pid != 0 && !state->may_replicate) require_replication_role(sql);  // or it is no use as a standby
  state->may_replicate = true;
  require_free(slot);

  // If another reader moves the slot meanwhile, the server starts from that later position by itself.
  StreamRange range{.start = slot.confirmed};
  if (state->barrier) range.end = *state->barrier;
  auto reader =
      std::make_unique<SlotReader>(std::make_unique<PgConnection>(sql.server(), PgConnection::Mode::replication),
                                   slot.name, feed.plugin, decoder_config(sql, config, feed, types), range);
  log::info("streaming from slot {} ({}) at confirmed LSN {}{}", slot.name, slot.plugin, slot.confirmed.str(),
            config.table ? ", table " + feed.table.name.str() : "");
  if (!state->feed) announce(sql, config, slot, feed);
  state->feed = feed.identity;
  state->last_good = slot.confirmed;
  return {std::move(reader), slot.name,
          [state, identity = feed.identity](PgConnection& connection, const Slot& current) {
            verify_feed(connection, current, identity, *state);
          },
          [chores = std::make_shared<Chores>(config, state->observer)](PgConnection& connection, const Slot& current) {
            chores->perform(connection, current);
          }};
}

}  // namespace

std::unique_ptr<Source> make_live_source(const DatabaseConfig& config, bool drain,
                                         std::function<void(const SlotFigures&)> observer) {
  auto state = std::make_shared<LiveState>(config, drain, std::move(observer));
  return make_slot_source(
      config, [state](PgConnection& sql, const std::set<Oid>& types) { return open_live(sql, types, state); },
      OnLoss::reconnect);
}

}  // namespace outbox
