#include "cdc/admin/init.h"

#include <fmt/core.h>

#include <set>

#include "base/signals.h"
#include "base/text.h"
#include "cdc/admin/gap_search.h"
#include "cdc/admin/joining.h"
#include "cdc/admin/setup_steps.h"
#include "cdc/slot/attachments.h"
#include "cdc/slot/audit.h"
#include "cdc/slot/history.h"
#include "cdc/slot/position_record.h"
#include "cdc/slot/requirements.h"
#include "cdc/slot/warnings.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

/// The server will not load a plugin. Only trying tells whether one is installed and allowed.
struct PluginRefused : Error {
  explicit PluginRefused(const Error& refusal) : Error(refusal) {}
};

/// Runs the set-up steps. It adds what a printed script cannot do: stopping at a gap, choosing the plugin, and testing
/// each object before the next is built on it.
class Setup {
 public:
  Setup(const PostgresAddress& address, const CaptureConfig& config, Bytes history, const SetupOptions& options,
        const std::function<void(const std::string&)>& report)
      : config_(config), history_size_(history), options_(options), report_(report), sql_(address) {}

  void run() {
    require_capable_server();
    sql_.query("SELECT pg_advisory_lock(hashtext('outbox_relay init'))");  // replicas may all run init at once
    const auto slot = find_slot(sql_, config_.slot);
    record_ = find_record(sql_, config_.slot);
    require_own_names(slot);
    if (goes_to_several() && slot && slot->holder_pid != 0) throw held_by_one_table_relay(*slot);
    const auto plugin = settled_plugin(slot);
    deal_with_gap(slot);
    ensure_table();
    if (plugin) {
      install(*plugin, options_.plugin ? "as asked" : "as before");
    } else if (has_several_tables() && !objection_to(Plugin::pgoutput, sql_, tables_)) {
      install(Plugin::pgoutput, "which tells several tables apart whatever becomes of their names");
    } else {
      install_preferred_plugin();
    }
    if (history_size_ != Bytes{} && history_slot_name(config_.slot).empty()) {
      log::warning(
          "there will be no history to replay: the slot's name leaves no room for _history; use one of at most 55 "
          "bytes");
    }
    if (options_.failover) ensure_failover();
    release_stop_signals();
    if (has_several_tables() && !stop_requested()) roster_.add_tables();
    if (stop_requested())
      throw Error{Fault::temporary, fmt::format("stopped on {}, after setting up the database", stop_signal()),
                  "run init again"};
  }

 private:
  using Kind = SetupStep::Kind;

  [[nodiscard]] bool has_roster() const { return record_ && record_->capture.has_several_tables(); }
  [[nodiscard]] bool has_several_tables() const { return has_roster() || config_.names_several(); }
  [[nodiscard]] bool goes_to_several() const { return config_.names_several() && !has_roster(); }

  void require_capable_server() {
    require_logical_wal(sql_);
    require_replication_role(sql_);
    if (options_.failover && sql_.server_version() < 170000) {
      throw Error{Fault::config, "--failover needs PostgreSQL 17 or later",
                  "without it, a failover loses the slot; see docs/availability.md"};
    }
  }

  /// A slot's history is found by its name alone, so each of the two names must be free for its use.
  void require_own_names(const std::optional<Slot>& slot) {
    require_not_a_history(sql_, config_.slot);
    if (const auto history = slot || record_ ? std::nullopt : find_history(sql_, config_.slot)) {
      throw Error{Fault::config,
                  fmt::format("slot {} exists, and a relay on slot {} would move it as its history", history->name,
                              config_.slot),
                  "give --slot another name, or drop that slot if nothing reads it"};
    }
  }

  /// Nothing if there is a free choice. A history that outlived its slot may be the only copy of missed events, so the
  /// new slot takes its plugin.
  std::optional<Plugin> settled_plugin(const std::optional<Slot>& slot) {
    const auto history = find_history(sql_, config_.slot);
    const auto& model = slot && (!slot->lost || !history || history->lost) ? slot : history;
    const bool had_pgoutput = record_ && !record_->capture.publication.empty();
    if (!model) return had_pgoutput ? options_.plugin.value_or(Plugin::pgoutput) : options_.plugin;
    const auto plugin = options_.plugin.value_or(plugin_of(*model));
    if (plugin != plugin_of(*model) && !model->lost) {
      throw Error{Fault::config, fmt::format("slot {} exists and uses {}", model->name, model->plugin),
                  "leave out --plugin, or give another --slot"};
    }
    return plugin;
  }

  /// Throws unless the settings fit the tables that the slot has. One that is about to get more is examined as it is.
  void choose_tables_to_examine() {
    as_recorded_ = record_ && goes_to_several()
                       ? as_before_joining(sql_, config_, record_->capture, options_.accept_gap)
                       : config_;
    if (has_roster() && (options_.accept_gap || gaps_.is_after_upgrade())) roster_.require_some_to_stay();
    if (record_ && !options_.accept_gap) require_same_names(sql_, as_recorded_, record_->capture);
    if (has_roster() && !options_.accept_gap) std::ignore = list_tables(sql_, config_);  // none may be left out
    if (options_.accept_gap) as_recorded_.choice = TableChoice::some;
  }

  /// Throws unless there is no gap or it is accepted. Afterwards the slot is readable or absent.
  void deal_with_gap(const std::optional<Slot>& slot) {
    choose_tables_to_examine();
    found_ = gaps_.examine(slot);
    if (!found_.slot_is_useless()) return;
    drop_slot(sql_, config_.slot);
    report_(fmt::format("dropped slot {}, which could not be read", config_.slot));
  }

  void ensure_table() {
    for (const auto& pattern : config_.tables) {
      if (!pattern.is_wild()) {
        ensure_table(pattern.text);
      } else if (Selection{sql_, {pattern}}.find_tables(sql_).empty()) {
        log::warning("no table matches --table {} yet", shell_word(pattern.str()));
      }
    }
    tables_ = require_tables(sql_, config_.choosing(TableChoice::preview));
    for (const auto& line : describe_mappings(tables_)) report_("columns: " + line);
    log_warnings(table_warnings(sql_, tables_));
  }

  void ensure_table(const TableName& name) {
    if (const auto table = find_table(sql_, name)) return report_("table " + table->name.str() + " exists");
    if (options_.table == TableCreation::not_asked) throw missing_table(config_, name);
    if (options_.table == TableCreation::left_to_migrations) {
      throw Error{Fault::config, fmt::format("table {} does not exist, and --no-create-table is set", name.str()),
                  "run the migration that creates it, and then repeat this command; or check --table"};
    }
    for (const auto& step : table_steps(place_for_table(sql_, name))) std::ignore = create_if_missing(step);
  }

  /// Null without a table, and with several.
  [[nodiscard]] const Table* sole_table() const {
    return has_several_tables() || tables_.empty() ? nullptr : &tables_.front().table;
  }

  void convert(const SetupStep& step) {
    if (!sql_.holds(step.is_missing)) return;
    sql_.query(step.create);
    report_(step.object + " now serves several tables, and release 0.1.0 refuses it");
  }

  /// Debezium forwards every logical message, the relay's markers too, and its RabbitMQ sink stops at one for which it
  /// has no exchange. So while it may be there, the first marker is left to `run`.
  void warn_of_other_readers() {
    const auto others = sql_.query(R"(
      SELECT string_agg(slot_name, ', ' ORDER BY slot_name) AS names FROM pg_replication_slots
       WHERE database = current_database() AND NOT temporary
         AND NOT EXISTS (SELECT FROM outbox_relay.slots WHERE slot_name IN (slot, slot || '_history')))")
                            .text("names");
    has_other_readers_ = !others.empty();
    if (!has_other_readers_) return;
    log::warning(
        "this database also has logical slot {}; if Debezium reads it, set message.prefix.exclude.list={} there before "
        "you start the relay, or Debezium will forward the relay's own logical messages and may stop at them",
        others, kMarkerPrefix);
  }

  void install_preferred_plugin() {
    std::string obstacle;
    if (const auto objection = objection_to(Plugin::wal2json, sql_, tables_)) {
      obstacle = objection->cause();  // its remedy is what we are about to do
    } else {
      try {
        install(Plugin::wal2json, "which the server allows and which can serve the table");
        return;
      } catch (const PluginRefused& refusal) {
        obstacle = refusal.what();
      }
    }
    install(Plugin::pgoutput, fmt::format("because wal2json is no choice here ({})", obstacle));
  }

  /// `reason` tells the user why a new slot has this plugin.
  void install(Plugin plugin, const std::string& reason) {
    if (const auto objection = objection_to(plugin, sql_, tables_)) throw Error{*objection};
    // No failover in the plan: ensure_failover() can also mend slots that exist.
    const SlotPlan plan{sole_table() != nullptr ? std::optional{sole_table()->name} : std::nullopt,
                        plugin,
                        history_size_ != Bytes{},
                        false,
                        options_.detect_moves,
                        options_.extend_schema,
                        has_several_tables()};
    for (const auto& step : slot_steps(config_, plan)) {
      if (done_.contains(step.kind)) continue;  // by the attempt with the other plugin
      switch (step.kind) {
        case Kind::positions: ensure_positions(step); break;
        case Kind::arming: arm(step); break;
        case Kind::position:
          if (records_positions(sql_)) sql_.query(step.create);
          break;
        case Kind::publication: ensure_publication(step); break;
        case Kind::slot: ensure_slot(step, plugin, reason); break;
        case Kind::conversion: convert(step); break;
        case Kind::record:
          renew_record(step, plugin);
          warn_of_other_readers();
          break;
        case Kind::history: ensure_history(step); break;
        default:
          if (!create_if_missing(step)) report_(step.object + " exists");
      }
      if (step.kind != Kind::arming) done_.insert(step.kind);  // its stamp depends on the plugin
    }
  }

  [[nodiscard]] bool create_if_missing(const SetupStep& step, std::string_view purpose = "") {
    if (!sql_.holds(step.is_missing)) return false;
    sql_.query(step.create);
    report_(fmt::format("created {}{}", step.object, purpose));
    return true;
  }

  /// Delivery works without the table, so being unable to add it is an error only for one who asks to arm the slot, or
  /// for several tables.
  void ensure_positions(const SetupStep& step) {
    if (!sql_.holds(step.is_missing)) return report_(step.object + " exists");
    try {
      const auto publications = sql_.query(fmt::format("SELECT {} AS names", kPublicationsOfOurSchema)).text("names");
      if (!publications.empty() && !options_.extend_schema) {
        report_("each subscriber of publication " + publications + " needs this first:");
        const auto tables = added_tables_sql();
        for (const auto line : split(trim(tables), '\n')) report_("  " + std::string{line});
        throw Error{Fault::config,
                    fmt::format("publication {} would send it to subscribers, which stop at a table that they lack",
                                publications),
                    "create it on each as printed, repeat this command with --extend-schema, and then refresh each "
                    "subscription"};
      }
      std::ignore = create_if_missing(step);
    } catch (const Error& error) {
      if (error.fault() != Fault::config) throw;
      const Error refusal{Fault::config, fmt::format("did not add {}: {}", step.object, error.cause()), error.remedy()};
      if (options_.detect_moves == true || has_several_tables()) throw Error{refusal};
      log::warning("{}", refusal.what());
    }
  }

  // Also for a move that was accepted, since the step forgets a position that the slot is past.
  void arm(const SetupStep& step) {
    if (!records_positions(sql_)) return;
    if (found_.slot != SlotCondition::readable || sql_.holds(step.is_missing)) sql_.query(step.create);
    if (options_.detect_moves)
      report_(step.object + (*options_.detect_moves ? " is armed: moving it stops the relay" : " is not armed"));
  }

  void ensure_publication(const SetupStep& step) {
    if (create_if_missing(step)) return;
    // One that sends partitions under their own names may seem to lack the table. The next step says what to mend.
    const auto* table = sole_table();
    const auto publication = table != nullptr ? find_publication(sql_, config_.publication, *table) : std::nullopt;
    if (!publication || publication->has_table || (table->partitioned && !publication->via_root))
      return report_(step.object + " exists");
    sql_.query(fmt::format("ALTER PUBLICATION {} ADD TABLE {}", quote_name(config_.publication), table->name.sql()));
    found_.coverage = Coverage::has_holes;
    report_(fmt::format("added the table to {}; earlier rows are not in the stream", step.object));
  }

  // This does not ask the step whether to go ahead: a script never replaces a lost slot, but --accept-gap does.
  void ensure_slot(const SetupStep& step, Plugin plugin, const std::string& reason) {
    if (found_.keeps_slot()) return report_(fmt::format("{} exists ({})", step.object, name_of(plugin)));
    std::ignore = describe_capture(sql_, config_.choosing(TableChoice::preview),
                                   plugin);  // a slot that nobody can use would only retain WAL
    // A slot without its record retains WAL unnoticed. From here on, a signal leaves either both or neither.
    catch_stop_signals();
    try {
      create_logical_slot(sql_, step.create);
    } catch (const Error& error) {
      if (const auto refusal = plugin_refusal(plugin, error)) throw PluginRefused{*refusal};
      throw;
    }
    report_(fmt::format("created {} with {}, {}", step.object, name_of(plugin), reason));
    gaps_.examine_new_slot();
  }

  /// Whatever differs from the old record has been accepted by now, so it is replaced, with any break noted in it.
  void renew_record(const SetupStep& step, Plugin plugin) {
    if (has_several_tables() && record_ && (options_.accept_gap || gaps_.is_after_upgrade())) {
      roster_.record_afresh(plugin == Plugin::pgoutput ? config_.publication : "");
    } else if (has_several_tables() && record_) {
      roster_.follow_catalog();
    }
    const auto capture = describe_capture(sql_, config_.choosing(TableChoice::preview), plugin);
    if (const auto risk = risk_to_ids(capture)) log::warning("{}", risk->what());
    const auto& now = capture.identity;
    const bool has_other_table = record_ && !has_several_tables() && record_->capture.table_name != now.table_name;
    if (has_other_table || (record_ && record_->capture.publication != now.publication))
      found_.coverage = Coverage::has_holes;
    Lsn complete_from;
    if (found_.coverage == Coverage::has_holes) {
      announce_attachments(sql_, capture);
      complete_from = emit_marker(sql_);
    } else if (record_ && !gaps_.is_after_upgrade() && (found_.keeps_slot() || find_history(sql_, config_.slot))) {
      // Without either slot this may be a restored database, whose new slot lies before what the record says.
      complete_from = record_->complete_from;
    }
    auto statements = fmt::format("{}; UPDATE outbox_relay.slots SET complete_from = '{}' WHERE slot = {}", step.create,
                                  complete_from.str(), quote_text(config_.slot));
    if (gaps_.is_after_upgrade() && records_positions(sql_)) {
      // The row stays as armed as it was, and the next step gives it the slot's position.
      statements += fmt::format(
          "; UPDATE outbox_relay.positions SET settled_lsn = NULL, capture_stamp = {}, origin = outbox_relay.origin(), "
          "written_by = pg_current_xact_id()::xid WHERE slot = {}",
          capture_stamp_sql(now), quote_text(config_.slot));
    } else if (found_.coverage == Coverage::has_holes && records_positions(sql_)) {
      statements += fmt::format(
          "; UPDATE outbox_relay.positions p SET capture_stamp = {}, written_by = pg_current_xact_id()::xid WHERE slot "
          "= {} AND {}",
          capture_stamp_sql(now), quote_text(config_.slot), kWrittenHere);
    }
    sql_.query(statements);  // as one transaction
  }

  /// Delivery does not need history, so failing to make it is only a warning.
  void ensure_history(const SetupStep& step) {
    try {
      const auto live = require_slot(sql_, config_.slot);
      const auto old = find_history(sql_, config_.slot);
      if (!old && !sql_.holds(step.is_missing)) throw missing_history(sql_, config_.slot);
      if (old && (old->lost || found_.coverage == Coverage::has_holes)) drop_slot(sql_, old->name);
      if (create_if_missing(step, ", for replay")) {
        complete_new_history(sql_, live);
        if (!has_other_readers_) mark_start_of_history(sql_);
      } else {
        report_(step.object + " exists");
      }
      if (const auto risk = risk_to_history(sql_, history_size_)) log::warning("{}", risk->what());
    } catch (const Error& error) {
      if (sql_.broken()) throw;
      log::warning("there will be no history to replay: {}", error.what());
    }
  }

  void ensure_failover() {
    for (const auto& slot : {find_slot(sql_, config_.slot), find_history(sql_, config_.slot)}) {
      if (!slot) continue;
      if (!slot->failover) enable_failover(sql_, slot->name);
      report_(fmt::format("slot {} is a failover slot", slot->name));
    }
  }

  const CaptureConfig& config_;
  Bytes history_size_;
  const SetupOptions& options_;
  const std::function<void(const std::string&)>& report_;
  PgConnection sql_;

  std::optional<SlotRecord> record_;  ///< As it was found.
  Diagnosis found_{};                 ///< Its coverage can still turn out worse.
  CaptureConfig as_recorded_;
  CapturedTables tables_;
  GapSearch gaps_{sql_, as_recorded_, record_, options_, report_};
  RosterKeeper roster_{sql_, config_, report_};
  std::set<Kind> done_;
  bool has_other_readers_ = false;
};

}  // namespace

void set_up_database(const PostgresAddress& address, const CaptureConfig& config, Bytes history,
                     const SetupOptions& options, const std::function<void(const std::string&)>& report) {
  Setup{address, config, history, options, report}.run();
}

}  // namespace outbox
