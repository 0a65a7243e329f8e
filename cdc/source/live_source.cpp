#include "cdc/source/live_source.h"

#include <atomic>

#include "base/text.h"
#include "cdc/catalog/timelines.h"
#include "cdc/record/time_marks.h"
#include "cdc/setup/apply.h"
#include "cdc/slot/audit.h"
#include "cdc/slot/gaps.h"
#include "cdc/slot/history.h"
#include "cdc/slot/requirements.h"
#include "cdc/source/chores.h"
#include "cdc/source/slot_copy.h"
#include "cdc/source/slot_source.h"
#include "cdc/warnings/warnings.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

/// With more tables than this, looking at them all every time would be most of an idle relay's or a standby's cost.
constexpr std::size_t kFewTables = 25;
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
    require_not_a_history(sql, config_.capture.slot);
    const auto found = require_slot(sql, config_.capture.slot);
    if (is_still_standing_by(found)) require_free(found);
    if (streamed_) verify(sql, found, *streamed_);
    if (*config_.has_seen_record && !find_record(sql, found.name)) throw gap_error(describe_lost_record(found.name));
    ensure_record(sql, config_.capture, found);
    *config_.has_seen_record = true;
    const auto roster = read_roster_state(sql, found.name);
    if (const auto cause = find_gap(sql, require_record(sql, found.name))) note_gap(sql, found.name, *cause);
    const auto shared = std::make_shared<const Capture>(require_capture(sql, config_.capture, plugin_of(found)));
    const auto& capture = *shared;
    if (config_.on_identified) config_.on_identified({subject_of(capture), found.plugin});
    tables_ = with_first_layouts(for_mapping(capture.tables, capture.record), tables_);
    require_cleanup(sql, config_.store.cleanup, capture.tables);
    if (config_.drain && !barrier_) barrier_ = mark_time(sql, found.name);
    // A standby is tested as fully as the active relay, so that a takeover does not fail on something known now.
    if (found.holder_pid != 0 && !may_replicate_) require_replication_role(sql);
    may_replicate_ = true;
    tested_until_ = capture.tables.size() > kFewTables ? Clock::now() + kTestsOfAStandby : Instant{};
    require_free(found);
    // Before the slot is taken: this can take long, and the server ends a stream that is silent.
    audit_at_start(sql, capture);

    StreamRange range{.start = found.confirmed};
    if (barrier_) range.end = *barrier_;
    auto replication = std::make_unique<PgConnection>(sql.server(), PgConnection::Mode::replication);
    SessionParts parts{.slot = found.name, .tables = tables_};
    if (config_.finds_origin) {
      parts.origin = identify_origin(*replication, found.name);
      parts.origin->server_starts = note_server_start(sql, found.name);
    }
    auto decoder = decoder_config(sql, capture, types);
    decoder.is_early = capture.plugin == Plugin::pgoutput && early_decoding_->is_on();
    parts.reader =
        std::make_unique<SlotReader>(std::move(replication), found.name, capture.plugin, std::move(decoder), range);
    if (capture.plugin == Plugin::pgoutput) parts.reader->follow(early_decoding_);
    parts.reader->pause_at_new_tables({sql.server(), found.name, roster});
    // Until we held the slot, another relay could move it and its record. Now neither moves unless we do it.
    const auto slot = require_slot(sql, found.name);
    resume_from_record(sql, slot, shared, types, parts);

    log::info("streaming from slot {} ({}) at confirmed LSN {}, {}", slot.name, slot.plugin, slot.confirmed.str(),
              describe_tables(capture.tables));
    if (capture.record.names_tables)
      sql.query("SELECT outbox_relay.note_cleaner($1, $2)", {slot.name, config_.store.cleanup.privileges()});
    if (!streamed_) announce(sql, slot, capture);
    take_on_tables(slot, capture, parts);
    if (capture.record.names_tables && capture.plugin == Plugin::wal2json) guard_names(sql, capture.record, parts);
    streamed_ = shared;
    last_good_ = slot.confirmed;

    add_periodic_work(shared, parts);
    return parts;
  }

 private:
  void add_periodic_work(const std::shared_ptr<const Capture>& shared, SessionParts& parts) {
    parts.verify = [self = shared_from_this(), shared, checks = std::make_shared<int>()](
                       PgConnection& connection, const Slot& current, bool is_thorough) {
      self->early_decoding_->reconsider(current);
      // No position is recorded past a change of the catalog version in any case.
      const int check = is_thorough || shared->tables.size() <= kFewTables ? 0 : (*checks)++;
      if (check % kChecksBetweenTables == 0)
        self->verify(connection, current, *shared, check % kChecksBetweenColumns == 0);
    };
    parts.chores = [chores = std::make_shared<Chores>(config_.capture, shared, config_.store.cleanup, config_.history,
                                                      config_.observer)](PgConnection& connection, const Slot& current,
                                                                         const Stall& stall) {
      chores->perform(connection, current, stall);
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

  void guard_names(PgConnection& sql, const SlotRecord& record, SessionParts& parts) {
    const auto verify_names = [self = shared_from_this(), record](PgConnection& connection) {
      if (const auto cause = find_gap(connection, record)) self->stop_at_change(connection, *cause);
    };
    parts.catalog_guard.emplace(sql.server(), verify_names, !counts_as_synchronous_standby(sql));
  }

  static std::string subject_of(const Capture& capture) {
    if (capture.record.names_tables) return "several";
    return capture.tables.empty() ? "" : capture.tables.front().table.name.str();
  }

  /// Delivery need not wait for a free slot to audit with, since no position is recorded until an audit has passed.
  /// A drain does wait, or its success would pass for the audit's.
  void audit_at_start(PgConnection& sql, const Capture& capture) const try {
    if (const auto cause = audit_if_changed(sql, capture, config_.capture.slot)) stop_at_gap(sql, *cause);
  } catch (const Error& error) {
    if (error.sqlstate() != "53400" || config_.drain) throw;
  }

  /// Any logical message can have a due time, unless it is for a stream.
  [[nodiscard]] bool may_schedule(const Capture& capture) const {
    return (!capture.record.message_prefix.empty() && !config_.finds_origin) ||
           std::ranges::any_of(capture.tables, [](const CapturedTable& table) { return table.mapped.has_due_times; });
  }

  /// Throws a gap if the slot was moved.
  void resume_from_record(PgConnection& sql, const Slot& slot, const std::shared_ptr<const Capture>& shared,
                          const std::set<Oid>& types, SessionParts& parts) {
    const auto& capture = *shared;
    const bool sets_aside = config_.store.sets_aside || may_schedule(capture);
    const auto check = require_unmoved(sql, slot, sets_aside);
    if (check.concern) log::warning("{}", check.concern->what());
    const auto resume = check.resume_point(slot.confirmed, capture.record.message_prefix);
    parts.reader->resume(slot.confirmed, resume);
    if (parts.origin) parts.origin->resume = resume;
    if (resume.lsn > slot.confirmed || resume.is_inside_transaction()) {
      log::info("resuming from the recorded LSN {}{}", resume.lsn.str(),
                resume.is_inside_transaction()
                    ? fmt::format(", after {} events of the next transaction", resume.latest.events)
                    : "");
    }
    if (check.verdict == PositionVerdict::resend) {
      SlotCopy copy{sql, history_slot_name(slot.name)};
      if (copy.position > resume.lsn) throw Error{Fault::temporary, "history has just been moved"};
      parts.catch_up = std::make_unique<SlotReader>(
          std::move(copy.replication), copy.name, capture.plugin, decoder_config(sql, capture, types),
          StreamRange{.start = resume.lsn, .end = slot.confirmed, .settled = resume.latest});
    }

    RecordPacer::Start pace{resume, slot.confirmed, std::min<Duration>(check_interval_, 1s)};
    // `check` warns of this, but the application's commits must not wait a minute for it.
    if (counts_as_synchronous_standby(sql)) pace.after_much_wal = pace.after_little_wal = {};
    parts.pacer.emplace(pace);
    // The audit at the start could not see transactions that were still open, so only the recorded version is good.
    parts.writer = std::make_shared<PositionWriter>(PositionWriter::Config{
        sql.server(), capture.record, parts.reader->sender_pid(), slot.failover, sets_aside,
        check.record.value_or(PositionRecord{}).catalog_version,
        [self = shared_from_this(), shared](PgConnection& connection) { self->examine(connection, *shared); }});
  }

  /// Before a position is recorded under a new catalog version.
  void examine(PgConnection& sql, const Capture& capture) {
    verify(sql, require_slot(sql, config_.capture.slot), capture);
    if (const auto cause = audit(sql, capture, config_.capture.slot)) stop_at_gap(sql, *cause);
  }

  /// `slot` was read before this call, so whatever it has confirmed came through an unbroken capture.
  void verify(PgConnection& sql, const Slot& slot, const Capture& expected, bool reads_columns = true) {
    const auto record = find_record(sql, slot.name);
    if (!record) throw gap_error(describe_lost_record(slot.name));
    auto cause = find_gap(sql, *record);
    if (!cause && reads_columns) cause = lost_column(sql, expected);
    if (cause) stop_at_change(sql, *cause);
    last_good_ = slot.confirmed;
  }

  [[noreturn]] void stop_at_change(PgConnection& sql, const std::string& cause) const {
    stop_at_gap(sql,
                fmt::format("{} after LSN {}, the last position known to be good", cause, last_good_.load().str()));
  }

  [[noreturn]] void stop_at_gap(PgConnection& sql, const std::string& cause) const {
    note_gap(sql, config_.capture.slot, cause);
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
    std::erase_if(findings, [](const Finding& finding) { return finding.check == "new_tables"; });  // see Chores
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
  const std::shared_ptr<EarlyDecoding> early_decoding_ = std::make_shared<EarlyDecoding>();
};

}  // namespace

std::unique_ptr<Source> make_live_source(PostgresAddress address, Duration check_interval, LiveConfig config) {
  return make_slot_source(std::move(address), {check_interval},
                          [live = std::make_shared<LiveSlot>(std::move(config), check_interval)](
                              PgConnection& sql, const std::set<Oid>& types) { return live->open(sql, types); });
}

}  // namespace outbox
