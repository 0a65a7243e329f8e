#include "cdc/source/live_source.h"

#include <atomic>

#include "base/text.h"
#include "cdc/slot/gaps.h"
#include "cdc/slot/requirements.h"
#include "cdc/slot/warnings.h"
#include "cdc/source/slot_source.h"
#include "cdc/source/upkeep.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

/// Opens the live slot's stream as often as it is lost, and remembers what has to outlive a connection. One task at a
/// time opens a stream, but a check of the previous one may still be running.
class LiveSlot : public std::enable_shared_from_this<LiveSlot> {
 public:
  explicit LiveSlot(LiveConfig config) : config_(std::move(config)) {}

  Session open(PgConnection& sql, const std::set<Oid>& types) {
    require_logical_wal(sql);
    const auto slot = require_slot(sql, config_.capture.slot);
    const auto capture = require_unbroken_capture(sql, slot);
    if (!accepted_table_) accepted_table_ = capture.columns.layout;
    require_store(sql, config_.store, slot.name, capture);
    if (config_.drain && !barrier_) barrier_ = emit_marker(sql);
    // A standby is tested as fully as the active relay, so that a takeover does not fail on something known now.
    if (slot.holder_pid != 0 && !may_replicate_) require_replication_role(sql);
    may_replicate_ = true;
    require_free(slot);

    // If another reader moves the slot meanwhile, the server starts from that later position by itself.
    StreamRange range{.start = slot.confirmed};
    if (barrier_) range.end = *barrier_;
    auto reader =
        std::make_unique<SlotReader>(std::make_unique<PgConnection>(sql.server(), PgConnection::Mode::replication),
                                     slot.name, capture.plugin, decoder_config(sql, capture, types), range);
    log::info("streaming from slot {} ({}) at confirmed LSN {}{}", slot.name, slot.plugin, slot.confirmed.str(),
              config_.capture.table ? ", table " + capture.table.name.str() : "");
    if (!streamed_) announce(sql, slot, capture);
    streamed_ = capture.identity;
    last_good_ = slot.confirmed;

    auto upkeep = std::make_shared<Upkeep>(config_.capture, config_.store.cleanup, config_.history, config_.observer);
    return {std::move(reader), slot.name, *accepted_table_,
            [self = shared_from_this(), identity = capture.identity](PgConnection& connection, const Slot& current) {
              self->verify(connection, current, identity);
            },
            [upkeep](PgConnection& connection, const Slot& current) { upkeep->perform(connection, current); }};
  }

 private:
  /// Compares with our own last stream too, since a slot that `init` did not make has no record.
  Capture require_unbroken_capture(PgConnection& sql, const Slot& slot) {
    if (streamed_) verify(sql, slot, *streamed_);
    if (const auto record = find_record(sql, slot.name)) {
      if (const auto cause = break_in(sql, record->capture)) note_break(sql, slot.name, *cause);
    }
    return require_capture(sql, config_.capture, plugin_of(slot));
  }

  /// `slot` was read before this call, so whatever it has confirmed came through an unbroken capture.
  void verify(PgConnection& sql, const Slot& slot, const CaptureIdentity& expected) {
    if (const auto cause = break_in(sql, expected)) {
      const auto where =
          fmt::format("{} after LSN {}, the last position known to be good", *cause, last_good_.load().str());
      note_break(sql, slot.name, where);
      throw gap_error(where);
    }
    last_good_ = slot.confirmed;
  }

  /// Once for each process: what the settings amount to, and the warnings of `check`.
  void announce(PgConnection& sql, const Slot& slot, const Capture& capture) const {
    const auto& wanted = config_.capture;
    const auto& cleanup = config_.store.cleanup;
    if (wanted.table) log::info("columns: {}", capture.mapped.description);
    if (!wanted.message_prefix.empty())
      log::info("relaying logical messages with prefix {}", cite(wanted.message_prefix));
    if (config_.history != Bytes{})
      log::info("keeping {} of history for replay in slot {}_history", describe(config_.history), slot.name);
    if (wanted.table && cleanup.after_confirm != AfterConfirm::remove && !cleanup.retain)
      log::info("delivered rows are kept, so the table will grow; see --after-confirm and --retain");
    Findings findings;
    add_warnings(sql, wanted, &slot, config_.history, findings);
    for (const auto& finding : findings) {
      if (finding.status != Finding::Status::ok) log::warning("{}; {}", finding.cause, finding.fix);
    }
  }

  const LiveConfig config_;
  std::optional<Layout> accepted_table_;  ///< From the first attempt that got so far, also as a standby.
  std::optional<Lsn> barrier_;            ///< Where a drain ends.
  bool may_replicate_ = false;
  std::optional<CaptureIdentity> streamed_;  ///< As the last stream found it.
  std::atomic<Lsn> last_good_;
};

}  // namespace

std::unique_ptr<Source> make_live_source(PostgresAddress address, Duration check_interval, LiveConfig config) {
  return make_slot_source(std::move(address), {check_interval},
                          [live = std::make_shared<LiveSlot>(std::move(config))](
                              PgConnection& sql, const std::set<Oid>& types) { return live->open(sql, types); });
}

}  // namespace outbox
