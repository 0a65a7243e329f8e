#include "cdc/source/live_source.h"

#include <atomic>

#include "base/text.h"
#include "cdc/slot/attachments.h"
#include "cdc/slot/audit.h"
#include "cdc/slot/gaps.h"
#include "cdc/slot/history.h"
#include "cdc/slot/requirements.h"
#include "cdc/slot/roster.h"
#include "cdc/slot/standing.h"
#include "cdc/slot/timelines.h"
#include "cdc/slot/warnings.h"
#include "cdc/source/slot_copy.h"
#include "cdc/source/slot_source.h"
#include "cdc/source/upkeep.h"
#include "cdc/store/shelf.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

constexpr Duration kTestsOfAStandby = 1min;
constexpr int kChecksBetweenTables = 6;
constexpr int kChecksBetweenColumns = 12;

/// Opens the live slot's stream as often as it is lost, and remembers what has to outlive a connection. One task at a
/// time opens a stream, but a check of the previous one may still be running.
class LiveSlot : public std::enable_shared_from_this<LiveSlot> {
 public:
  LiveSlot(LiveConfig config, Duration check_interval) : config_(std::move(config)), check_interval_(check_interval) {}

  SessionParts open(PgConnection& sql, const std::set<Oid>& types) {
    require_logical_wal(sql);
    const auto found = require_slot(sql, config_.capture.slot);
    require_not_a_history(sql, found.name);
    if (is_still_standing_by(found)) require_free(found);
    const auto horizon = roster_horizon(sql, found.name);
    const auto shared = std::make_shared<const Capture>(require_unbroken_capture(sql, found));
    const auto& capture = *shared;
    const bool has_several = capture.identity.has_several_tables();
    if (config_.on_identified)
      config_.on_identified({found.name, has_several ? "several" : capture.identity.table_name, found.plugin});
    tables_ = with_first_layouts(for_mapping(capture.tables), tables_);
    require_store(sql, config_.store, found.name, capture.tables);
    if (config_.drain && !barrier_) barrier_ = emit_marker(sql);
    // A standby is tested as fully as the active relay, so that a takeover does not fail on something known now.
    if (found.holder_pid != 0 && !may_replicate_) require_replication_role(sql);
    may_replicate_ = true;
    tested_until_ = has_several ? Clock::now() + kTestsOfAStandby : Instant{};
    require_free(found);
    const auto partitions = overlooks_attachments(sql, capture) ? read_partitions(sql, capture.identity) : "";
    // Before the slot is taken: this can take long, and the server ends a stream that is silent.
    const auto stamp = audited_stamp(sql, capture);

    StreamRange range{.start = found.confirmed};
    if (barrier_) range.end = *barrier_;
    auto replication = std::make_unique<PgConnection>(sql.server(), PgConnection::Mode::replication);
    SessionParts parts{.slot = found.name, .tables = tables_};
    if (config_.finds_origin) parts.origin = identify_origin(*replication, found.name);
    parts.reader = std::make_unique<SlotReader>(std::move(replication), found.name, capture.plugin,
                                                decoder_config(sql, capture, types), range);
    parts.reader->pause_at_new_tables(found.name, horizon);
    // Until we held the slot, another relay could move it and its record. Now neither moves unless we do it.
    const auto slot = require_slot(sql, found.name);
    const bool records = records_positions(sql);
    // They are retried whatever the policies are by now.
    parts.has_deferred_events = find_record(sql, slot.name).value_or(SlotRecord{}).has_deferred_events;
    if (parts.has_deferred_events) require_shelf(sql, Shelf::deferred, slot.name);
    parts.reader->resume(slot.confirmed, {});
    if (parts.origin) parts.origin->resume = {slot.confirmed};
    if (records) resume_from_record(sql, slot, shared, stamp, types, parts);

    log::info("streaming from slot {} ({}) at confirmed LSN {}{}", slot.name, slot.plugin, slot.confirmed.str(),
              describe_tables(capture));
    if (!streamed_) announce(sql, slot, capture);
    take_on_tables(slot, capture, parts);
    if (has_several && capture.plugin == Plugin::wal2json) guard_names(sql, shared, parts);
    if (overlooks_attachments(sql, capture)) guard_partitions(sql, capture.identity, stamp, partitions, parts);
    streamed_ = shared;
    last_good_ = slot.confirmed;

    add_periodic_work(shared, records, parts);
    return parts;
  }

 private:
  void add_periodic_work(const std::shared_ptr<const Capture>& shared, bool records, SessionParts& parts) {
    parts.verify = [self = shared_from_this(), shared, records, checks = std::make_shared<int>()](
                       PgConnection& connection, const Slot& current, bool is_thorough) {
      // Looking at hundreds of tables at every check would be most of an idle relay's cost. No position is recorded
      // past a change that alters their stamp in any case.
      const int check = is_thorough || !shared->identity.has_several_tables() ? 0 : (*checks)++;
      if (check % kChecksBetweenTables == 0)
        self->verify(connection, current, *shared, check % kChecksBetweenColumns == 0);
      if (records_positions(connection) != records)
        throw Error{Fault::outdated,
                    records ? "table outbox_relay.positions is gone" : "table outbox_relay.positions is new"};
    };
    parts.upkeep = [upkeep = std::make_shared<Upkeep>(config_.capture, shared, config_.store.cleanup, config_.history,
                                                      config_.observer)](PgConnection& connection, const Slot& current,
                                                                         const Stall& stall) {
      upkeep->perform(connection, current, stall);
    };
  }

  /// A standby looks at the slot every second, which is too often to read hundreds of tables.
  [[nodiscard]] bool is_still_standing_by(const Slot& slot) const {
    return slot.holder_pid != 0 && Clock::now() < tested_until_;
  }

  /// Before `streamed_` is replaced, since that tells which tables are new.
  void take_on_tables(const Slot& slot, const Capture& capture, SessionParts& parts) const {
    for (const auto& table : capture.tables) {
      const bool is_new =
          streamed_ ? streamed_->tables.empty() || table.streamed.number > streamed_->tables.back().streamed.number
                    : table.streamed.joined >= slot.confirmed;
      if (is_new && table.had_rows && table.is_there) log::warning("{}", advise_backfill(table.table.name));
      if (capture.plugin == Plugin::pgoutput) parts.needed_columns[table.streamed.number] = table.mapped.used;
    }
  }

  void guard_names(PgConnection& sql, const std::shared_ptr<const Capture>& capture, SessionParts& parts) {
    const auto verify_names = [self = shared_from_this(), capture](PgConnection& connection) {
      if (const auto cause = break_in(connection, capture->identity)) self->stop_at_break(connection, *cause);
    };
    parts.catalog_guard.emplace(sql.server(), verify_names, !counts_as_synchronous_standby(sql));
  }

  /// See attachments.h. `stamp` and `partitions` are from before the server was made to decide again.
  static void guard_partitions(PgConnection& sql, const CaptureIdentity& capture, const std::string& stamp,
                               const std::string& partitions, SessionParts& parts) {
    const auto verify_partitions = [capture, stamp, partitions](PgConnection& connection) {
      if (read_partitions(connection, capture) != partitions || read_capture_stamp(connection, capture) != stamp)
        throw changed_partitions();
    };
    parts.catalog_guard.emplace(sql.server(), verify_partitions, !counts_as_synchronous_standby(sql));
    parts.guards_checkpoints = true;
  }

  static Error changed_partitions() {
    return {Fault::outdated, "the partitions or the publication have changed, which PostgreSQL 14 may overlook"};
  }

  static std::string describe_tables(const Capture& capture) {
    if (capture.identity.has_several_tables()) return ", " + count_tables(capture.tables);
    return capture.tables.empty() ? "" : ", table " + capture.identity.table_name;
  }

  /// The stamp under which no row was found to be left out. Empty if there is no free slot for an audit: delivery need
  /// not wait for one, since the position is not recorded until an audit has passed. Where attachments are
  /// overlooked it does wait, since a later audit would not start where the stream did.
  std::string audited_stamp(PgConnection& sql, const Capture& capture) const {
    auto stamp = read_capture_stamp(sql, capture.identity);
    announce_attachments(sql, capture);
    try {
      const auto& slot = config_.capture.slot;
      if (const auto cause = audit_if_changed(sql, capture, slot, slot)) stop_at_gap(sql, *cause);
    } catch (const Error& error) {
      if (error.sqlstate() != "53400" || overlooks_attachments(sql, capture)) throw;
      stamp.clear();
    }
    return stamp;
  }

  /// Throws a gap if the slot was moved.
  void resume_from_record(PgConnection& sql, const Slot& slot, const std::shared_ptr<const Capture>& shared,
                          const std::string& stamp, const std::set<Oid>& types, SessionParts& parts) {
    const auto& capture = *shared;
    const auto comparison = require_unmoved(sql, slot, config_.store.sets_aside());
    if (comparison.concern) log::warning("{}", comparison.concern->what());
    const auto resume = comparison.resume_point(slot.confirmed, capture.identity);
    parts.reader->resume(slot.confirmed, resume);
    if (parts.origin) parts.origin->resume = resume;
    if (resume.lsn > slot.confirmed || resume.is_inside_transaction()) {
      log::info("resuming from the recorded LSN {}{}", resume.lsn.str(),
                resume.is_inside_transaction()
                    ? fmt::format(", after {} events of the next transaction", resume.latest.events)
                    : "");
    }
    if (comparison.standing == Standing::resend) {
      SlotCopy copy{sql, history_slot_name(slot.name)};
      if (copy.position > resume.lsn) throw Error{Fault::temporary, "history has just been moved"};
      parts.catch_up = std::make_unique<SlotReader>(
          std::move(copy.replication), copy.name, capture.plugin, decoder_config(sql, capture, types),
          StreamRange{.start = resume.lsn, .end = slot.confirmed, .settled = resume.latest});
    }

    RecordPacer::Start pace{resume, slot.confirmed, std::min<Duration>(check_interval_, 1s)};
    // `check` warns of this, but the application's commits must not wait a minute for it.
    const bool holds_commits = counts_as_synchronous_standby(sql);
    if (holds_commits) pace.after_much_wal = pace.after_little_wal = {};
    parts.pacer.emplace(pace);
    // The audit above could not see transactions that are still open, so a new stamp is not yet known to be good.
    const auto& record = comparison.record;
    parts.writer = std::make_shared<PositionWriter>(PositionWriter::Config{
        sql.server(), slot.name, parts.reader->sender_pid(), slot.failover, config_.store.sets_aside(),
        capture.identity, record ? record->capture_stamp.value_or(stamp) : stamp,
        [self = shared_from_this(), shared, stamp](PgConnection& connection) {
          self->examine(connection, *shared, stamp);
        },
        overlooks_attachments(sql, capture) && !holds_commits ? std::optional{stamp} : std::nullopt});
  }

  /// Before a position is recorded under a new stamp.
  void examine(PgConnection& sql, const Capture& capture, const std::string& opening_stamp) {
    verify(sql, require_slot(sql, config_.capture.slot), capture);
    if (overlooks_attachments(sql, capture) && read_capture_stamp(sql, capture.identity) != opening_stamp)
      throw changed_partitions();
    if (const auto cause = audit(sql, capture, config_.capture.slot)) stop_at_gap(sql, *cause);
  }

  /// Compares with our own last stream too, since a slot that `init` did not make has no record.
  Capture require_unbroken_capture(PgConnection& sql, const Slot& slot) {
    if (streamed_) verify(sql, slot, *streamed_);
    if (const auto record = find_record(sql, slot.name)) {
      if (const auto cause = break_in(sql, record->capture)) note_break(sql, slot.name, *cause);
    }
    return require_capture(sql, config_.capture, plugin_of(slot));
  }

  /// `slot` was read before this call, so whatever it has confirmed came through an unbroken capture.
  void verify(PgConnection& sql, const Slot& slot, const Capture& expected, bool reads_columns = true) {
    auto cause = break_in(sql, expected.identity);
    if (!cause && reads_columns) cause = lost_column(sql, expected);
    if (cause) stop_at_break(sql, *cause);
    last_good_ = slot.confirmed;
  }

  [[noreturn]] void stop_at_break(PgConnection& sql, const std::string& cause) const {
    stop_at_gap(sql,
                fmt::format("{} after LSN {}, the last position known to be good", cause, last_good_.load().str()));
  }

  [[noreturn]] void stop_at_gap(PgConnection& sql, const std::string& cause) const {
    note_break(sql, config_.capture.slot, cause);
    throw gap_error(cause);
  }

  /// Once for each process: what the settings amount to, and the warnings of `check`.
  void announce(PgConnection& sql, const Slot& slot, const Capture& capture) const {
    const auto& wanted = config_.capture;
    const auto& cleanup = config_.store.cleanup;
    for (const auto& line : describe_mappings(capture.tables)) log::info("columns: {}", line);
    if (!wanted.message_prefix.empty())
      log::info("relaying logical messages with prefix {}", cite(wanted.message_prefix));
    if (config_.history != Bytes{})
      log::info("keeping {} of history for replay in slot {}_history", describe(config_.history), slot.name);
    if (!wanted.tables.empty() && cleanup.after_confirm != AfterConfirm::remove && !cleanup.retain)
      log::info("delivered rows are kept, so the table will grow; see --after-confirm and --retain");
    if (const auto risk = risk_to_ids(capture)) log::warning("{}", risk->what());
    auto findings = table_warnings(sql, capture.tables);
    add_unrelayed(sql, wanted, capture, findings);
    std::erase_if(findings, [](const Finding& finding) { return finding.check == "new_tables"; });  // see Upkeep
    add_warnings(sql, wanted, &slot, config_.history, findings);
    log_warnings(findings);
  }

  const LiveConfig config_;
  const Duration check_interval_;
  OutboxTables tables_;  ///< Each with its columns from the first attempt that got so far, also as a standby.
  Instant tested_until_;
  std::optional<Lsn> barrier_;  ///< Where a drain ends.
  bool may_replicate_ = false;
  std::shared_ptr<const Capture> streamed_;  ///< As the last stream found it.
  std::atomic<Lsn> last_good_;
};

}  // namespace

std::unique_ptr<Source> make_live_source(PostgresAddress address, Duration check_interval, LiveConfig config) {
  return make_slot_source(std::move(address), {check_interval},
                          [live = std::make_shared<LiveSlot>(std::move(config), check_interval)](
                              PgConnection& sql, const std::set<Oid>& types) { return live->open(sql, types); });
}

}  // namespace outbox
