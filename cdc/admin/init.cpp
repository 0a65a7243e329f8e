#include "cdc/admin/init.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/signals.h"
#include "base/text.h"
#include "cdc/admin/gap_search.h"
#include "cdc/admin/preview.h"
#include "cdc/admin/roster_changes.h"
#include "cdc/record/schema.h"
#include "cdc/record/time_marks.h"
#include "cdc/setup/apply.h"
#include "cdc/slot/history.h"
#include "cdc/slot/requirements.h"
#include "cdc/warnings/warnings.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

/// The server will not load a plugin. Only trying tells whether one is installed and allowed.
struct PluginRefused : Error {
  explicit PluginRefused(const Error& refusal) : Error(refusal) {}
};

/// Applies the plan. It adds what a printed script cannot do: stopping at a gap, choosing the plugin, and testing
/// each object before the next is built on it.
class Setup {
 public:
  Setup(const PostgresAddress& address, const CaptureConfig& config, Bytes history, const SetupOptions& options,
        const Report& report)
      : config_(config), history_size_(history), options_(options), report_(report), sql_(address) {}

  void run() {
    require_capable_server();
    take_setup_turn(sql_);
    if (find_schema(sql_) == SchemaState::outdated) {
      migrate_schema();
      if (options_.dry_run) return report_("any further change to the database can be told only after that");
    }
    const auto slot = find_slot(sql_, config_.slot);
    record_ = find_record(sql_, config_.slot);
    require_own_names(slot);
    if (const auto others = point_to_other_slots(sql_, config_.slot, Fault::config))
      log::warning("{}; a further slot needs a relay of its own, or it will retain WAL", others->cause());
    const auto plugin = settled_plugin(slot);
    deal_with_gap(slot);
    ensure_tables();
    if (plugin) {
      install(*plugin, options_.plugin ? "as asked" : "as before");
    } else if (config_.names_several() && !objection_to(Plugin::pgoutput, sql_, tables_)) {
      install(Plugin::pgoutput, "which tells several tables apart whatever becomes of their names");
    } else {
      install_preferred_plugin();
    }
    if (history_size_ != Bytes{} && history_slot_name(config_.slot).empty()) {
      log::warning(
          "there will be no history to replay: the slot's name leaves no room for _history; use one of at most 55 "
          "bytes");
    }
    if (options_.failover == true) ensure_failover();
  }

 private:
  using Kind = SetupStep::Kind;

  [[nodiscard]] bool renews_record() const { return record_ && (options_.accept_gap || gaps_.is_after_upgrade()); }

  void migrate_schema() {
    if (std::exchange(has_migrated_, true)) return;
    (options_.dry_run ? preview_migration : migrate)(sql_, config_.slot, {options_.extend_schema, options_.accept_gap},
                                                     report_);
  }

  void require_capable_server() {
    require_logical_wal(sql_);
    require_replication_role(sql_);
    if (options_.failover == true && sql_.server_version() < 170000) {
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
    const bool had_pgoutput = record_ && !record_->publication.empty();
    if (!model) return had_pgoutput ? options_.plugin.value_or(Plugin::pgoutput) : options_.plugin;
    const auto plugin = options_.plugin.value_or(plugin_of(*model));
    if (plugin != plugin_of(*model) && !model->lost) {
      throw Error{Fault::config, fmt::format("slot {} exists and uses {}", model->name, model->plugin),
                  plugin == Plugin::pgoutput
                      ? "leave out --plugin, or move the slot to pgoutput as docs/recovery.md says"
                      : "leave out --plugin, or give another --slot"};
    }
    return plugin;
  }

  /// Throws unless there is no gap or it is accepted. Afterwards the slot is readable or absent.
  void deal_with_gap(const std::optional<Slot>& slot) {
    if (renews_record()) roster_.require_some_to_stay();
    if (record_ && record_->noticed_gap.empty() && !options_.accept_gap) {
      require_same_names(sql_, config_, *record_);
      std::ignore = list_tables(sql_, config_);  // none may be left out
    }
    found_ = gaps_.examine(slot);
    if (!found_.slot_is_useless()) return;
    if (options_.dry_run) return report_(fmt::format("would drop slot {}, which cannot be read", config_.slot));
    drop_slot(sql_, config_.slot);
    report_(fmt::format("dropped slot {}, which could not be read", config_.slot));
  }

  [[nodiscard]] SetupPlan plan(Plugin plugin, std::vector<TableName> tables_to_create = {}) {
    // No failover in the plan: ensure_failover() can also mend slots that exist.
    return {.config = config_,
            .tables = {sql_, config_.tables},
            .sections = {sql_, config_.sections},
            .tables_to_create = std::move(tables_to_create),
            .plugin = plugin,
            .history = history_size_ != Bytes{},
            .accept_gap = options_.accept_gap || gaps_.is_after_upgrade()};
  }

  /// Only the tables can show which plugin is able to serve them, so their steps come before that is chosen.
  void ensure_tables() {
    if (const auto missing = find_missing_tables(); !missing.empty()) {
      migrate_schema();
      for (const auto& step : plan({}, missing).steps()) {
        if (step.kind != Kind::table) continue;
        if (options_.dry_run || apply_step(sql_, step))
          report_((options_.dry_run ? "would create " : "created ") + step.object);
      }
      if (options_.dry_run) return;
    }
    tables_ = require_tables(sql_, config_.choosing(TableChoice::preview));
    for (const auto& line : describe_mappings(tables_)) report_("columns: " + line);
    log_warnings(table_warnings(sql_, tables_));
  }

  /// Throws if one may not be created.
  std::vector<TableName> find_missing_tables() {
    std::vector<TableName> missing;
    for (const auto& pattern : config_.tables) {
      const auto& name = pattern.text;
      if (pattern.is_wild()) {
        if (Selection{sql_, {pattern}}.find_tables(sql_).empty())
          log::warning("no table matches --table {} yet", shell_word(pattern.str()));
      } else if (const auto table = find_table(sql_, name)) {
        report_("table " + table->name.str() + " exists");
      } else if (record_ && !options_.accept_gap && roster_.follows_renamed(pattern)) {
        report_("table " + name.str() + " has another name now, and is still relayed");
      } else if (options_.table == TableCreation::not_asked) {
        throw missing_table(config_, name);
      } else if (options_.table == TableCreation::left_to_migrations) {
        throw Error{Fault::config, fmt::format("table {} does not exist, and --no-create-table is set", name.str()),
                    "run the migration that creates it, and then repeat this command; or check --table"};
      } else {
        missing.push_back(place_for_table(sql_, name));
      }
    }
    return missing;
  }

  /// Debezium forwards every logical message, and its RabbitMQ sink stops at one for which it has no exchange.
  void warn_of_other_readers() {
    const auto others = sql_.query(R"(
      SELECT string_agg(slot_name, ', ' ORDER BY slot_name) AS names FROM pg_replication_slots
       WHERE database = current_database() AND NOT temporary
         AND NOT EXISTS (SELECT FROM outbox_relay.slots WHERE slot_name IN (slot, slot || '_history')))")
                            .text("names");
    if (others.empty()) return;
    log::warning(
        "this database also has logical slot {}; if Debezium reads it, set message.prefix.exclude.list={} there, as "
        "docs/migrating.md explains",
        others, kMarkerPrefix);
  }

  void install_preferred_plugin() {
    std::string why_not;
    if (const auto objection = objection_to(Plugin::wal2json, sql_, tables_)) {
      why_not = objection->cause();  // its remedy is what we are about to do
    } else {
      try {
        install(Plugin::wal2json, options_.dry_run ? "or with pgoutput and a publication if the server refuses that"
                                                   : "which the server allows and which can serve the table");
        return;
      } catch (const PluginRefused& refusal) {
        why_not = refusal.what();
      }
    }
    install(Plugin::pgoutput, fmt::format("because wal2json is no choice here ({})", why_not));
  }

  /// `reason` tells the user why a new slot has this plugin.
  void install(Plugin plugin, const std::string& reason) {
    if (const auto objection = objection_to(plugin, sql_, tables_)) throw Error{*objection};
    migrate_schema();
    const auto planned = plan(plugin);
    if (options_.dry_run) {
      preview_plan(sql_, planned, found_, reason, report_);
      if (record_) roster_.foretell(renews_record());
      return;
    }
    const auto before = read_roster(sql_, config_.slot);
    for (const auto& step : planned.steps()) {
      switch (step.kind) {
        case Kind::migration:
        case Kind::table: break;
        case Kind::publication:
          report_(apply_step(sql_, step) ? "created " + step.object : step.object + " exists");
          break;
        case Kind::publishing: publish_tables(step); break;
        case Kind::slot: ensure_slot(step, plugin, reason); break;
        case Kind::record: ensure_record(step, planned); break;
        case Kind::guarding:
        case Kind::wildcards:
        case Kind::widening: apply_step(sql_, step); break;
        case Kind::joining:
          apply_step(sql_, step);
          roster_.report_new_tables(before);
          break;
        case Kind::history: ensure_history(step); break;
        case Kind::privileges: set_privileges(step); break;
      }
    }
  }

  void publish_tables(const SetupStep& step) {
    if (!apply_step(sql_, step) || !found_.keeps_slot()) return;
    found_.coverage = Coverage::has_holes;
    report_(fmt::format("added to {} what it lacked; earlier rows are not in the slot", step.object));
  }

  void ensure_slot(const SetupStep& step, Plugin plugin, const std::string& reason) {
    // A slot that nobody can use would only retain WAL.
    std::ignore = describe_capture(sql_, config_.choosing(TableChoice::preview), plugin);
    if (found_.keeps_slot()) return report_(fmt::format("{} exists ({})", step.object, name_of(plugin)));
    // So would one without its record, and unnoticed. From here on, a signal leaves either both or neither.
    catch_stop_signals();
    try {
      apply_step(sql_, step);
    } catch (const Error& error) {
      if (const auto refusal = plugin_refusal(plugin, error)) throw PluginRefused{*refusal};
      throw;
    }
    report_(fmt::format("created {} with {}, {}", step.object, name_of(plugin), reason));
    if (!options_.failover && sql_.server_version() >= 170000) try_failover();
    gaps_.examine_new_slot();
  }

  /// History follows the live slot in this.
  void try_failover() try {
    enable_failover(sql_, config_.slot);
    report_(fmt::format("slot {} is a failover slot", config_.slot));
  } catch (const Error& error) {
    log::warning("a failover would lose slot {}: {}", config_.slot, error.what());
  }

  void ensure_record(const SetupStep& step, const SetupPlan& planned) {
    if (apply_step(sql_, step)) report_("made " + step.object);
    // A slot that someone else has made can be audited only now.
    if (!record_ && found_.keeps_slot() && gaps_.examine_new_record()) found_.coverage = Coverage::has_holes;
    if (renews_record() || found_.coverage == Coverage::has_holes) {
      renew_record(planned);
    } else {
      roster_.follow_catalog();
    }
    release_stop_signals();
    if (stop_requested()) {
      throw Error{Fault::temporary, fmt::format("stopped on {}, after making the slot and its record", stop_signal()),
                  "run init again"};
    }
    const auto capture = describe_capture(sql_, config_.choosing(TableChoice::preview), planned.plugin);
    if (const auto risk = risk_to_ids(capture)) log::warning("{}", risk->what());
    warn_of_other_readers();
  }

  /// Whatever differs from the old record has been accepted by now, so that is replaced, with any gap noted in it.
  void renew_record(const SetupPlan& planned) {
    const auto slot = quote_text(config_.slot);
    const auto publication = planned.plugin == Plugin::pgoutput ? config_.publication : "";
    const auto old = require_record(sql_, config_.slot);
    const bool replaces_table = roster_.prepare_renewal(publication);
    if (replaces_table || old.publication != publication) found_.coverage = Coverage::has_holes;

    auto statements = fmt::format("DECLARE now CONSTANT pg_lsn := outbox_relay.change_roster({}, NULL); BEGIN ", slot);
    if (replaces_table)
      statements += fmt::format("PERFORM outbox_relay.clear_roster({}); {};", slot, planned.enter_tables_sql());
    statements += fmt::format("PERFORM outbox_relay.renew_roster({}, {});", slot, quote_text(publication));
    if (found_.slot != SlotCondition::readable || gaps_.is_after_upgrade() || !find_position(sql_, config_.slot))
      statements += fmt::format("PERFORM outbox_relay.reset_position({});", slot);
    // Without either slot this may be a restored database, whose new slot lies before what the record says.
    const bool is_same_wal = !gaps_.is_after_upgrade() && (found_.keeps_slot() || find_history(sql_, config_.slot));
    const auto complete_from = quote_text((is_same_wal ? old.complete_from : Lsn{}).str());
    sql_.query(do_block(fmt::format("{} PERFORM outbox_relay.renew_slot({}, {}, {}, {}); END;", statements, slot,
                                    quote_text(publication), quote_text(config_.message_prefix),
                                    found_.coverage == Coverage::has_holes ? "now" : complete_from)));
  }

  void set_privileges(const SetupStep& step) {
    const auto changes = sql_.query("SELECT outbox_relay.privilege_changes() AS change");
    apply_step(sql_, step);
    for (int row = 0; row < changes.size(); ++row) report_("ran " + changes.text("change", row));
  }

  /// Delivery does not need history, so failing to make it is only a warning.
  void ensure_history(const SetupStep& step) {
    try {
      const auto live = require_slot(sql_, config_.slot);
      const auto old = find_history(sql_, config_.slot);
      if (!old && !sql_.holds(step.is_missing)) throw missing_history(sql_, config_.slot);
      if (old && (old->lost || found_.coverage == Coverage::has_holes)) drop_slot(sql_, old->name);
      if (apply_step(sql_, step)) {
        report_("created " + step.object + ", for replay");
        complete_new_history(sql_, live);
        mark_time(sql_, config_.slot);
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
      const bool would = !slot->failover && options_.dry_run;
      if (!slot->failover && !would) enable_failover(sql_, slot->name);
      report_(would ? fmt::format("would make slot {} a failover slot", slot->name)
                    : fmt::format("slot {} is a failover slot", slot->name));
    }
  }

  const CaptureConfig& config_;
  Bytes history_size_;
  const SetupOptions& options_;
  const Report& report_;
  PgConnection sql_;

  bool has_migrated_ = false;
  std::optional<SlotRecord> record_;  ///< As it was found.
  Diagnosis found_{};                 ///< Its coverage can still turn out worse.
  CapturedTables tables_;
  GapSearch gaps_{sql_, config_, record_, options_, report_};
  RosterChanges roster_{sql_, config_, report_};
};

}  // namespace

void set_up_database(const PostgresAddress& address, const CaptureConfig& config, Bytes history,
                     const SetupOptions& options, const std::function<void(const std::string&)>& report) {
  Setup{address, config, history, options, report}.run();
}

}  // namespace outbox
