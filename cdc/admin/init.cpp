#include "cdc/admin/init.h"

#include <fmt/core.h>

#include "base/text.h"
#include "cdc/admin/setup_steps.h"
#include "cdc/slot/history.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

class Setup {
 public:
  Setup(const DatabaseConfig& config, const SetupOptions& options,
        const std::function<void(const std::string&)>& report)
      : config_(config), options_(options), report_(report), sql_(config.address), plugin_(options.plugin) {}

  void run() {
    require_logical_wal(sql_);
    require_replication_role(sql_);
    if (options_.failover && sql_.server_version() < 170000) {
      throw Error{Fault::config, "--failover needs PostgreSQL 17 or later",
                  "without it, a failover loses the slot; see docs/availability.md"};
    }
    sql_.query("SELECT pg_advisory_lock(hashtext('outbox_relay init'))");  // replicas may all run init at once
    auto slot = find_slot(sql_, config_.slot);
    const auto record = find_record(sql_, config_.slot);
    settle_plugin(slot);
    accept_gaps(slot, record);

    ensure_table();
    const auto table = require_table(sql_, config_);
    if (config_.table) report_("columns: " + table.mapped.description);
    if (const auto objection = plugin_ ? objection_to(*plugin_, sql_, table) : std::nullopt) throw Error{*objection};
    ensure_bookkeeping();
    const auto feed = describe_feed(sql_, config_, slot ? adopt_slot(*slot, table) : create_slot(table)).identity;
    if (record && (record->feed.table_name != feed.table_name || record->feed.publication != feed.publication))
      feed_was_broken_ = true;
    // A new slot in a restored database may lie before what the record says.
    const auto kept = record && (slot || find_history(sql_, config_.slot)) ? record->complete_from : Lsn{};
    save_record(sql_, config_.slot, feed, feed_was_broken_ ? emit_marker(sql_) : kept);
    ensure_history();
    if (options_.failover) ensure_failover();
  }

 private:
  /// A history that outlived its slot may be the only copy of missed events, so the new slot takes its plugin.
  void settle_plugin(const std::optional<Slot>& slot) {
    const auto history = find_history(sql_, config_.slot);
    const auto& model = slot && (!slot->lost || !history || history->lost) ? slot : history;
    if (!model) return;
    if (!plugin_) plugin_ = plugin_of(*model);
    if (plugin_ != plugin_of(*model) && !model->lost) {
      throw Error{Fault::config, fmt::format("slot {} exists and uses {}", model->name, model->plugin),
                  "leave out --plugin, or give another --slot"};
    }
  }

  /// Drops `slot` if it can never be read again.
  void accept_gaps(std::optional<Slot>& slot, const std::optional<SlotRecord>& record) {
    if (record && !options_.accept_gap) require_same_names(sql_, config_, record->feed);
    auto gap = record ? break_in(sql_, *record) : std::nullopt;
    if (gap) note_break(sql_, config_.slot, *gap);
    // pgoutput looks for the publication as of each change, so one that is made now comes too late for this slot.
    const bool orphaned =
        slot && plugin_of(*slot) == Plugin::pgoutput && !find_publication(sql_, config_.publication, {});
    if (orphaned && !record && !options_.accept_gap) {
      throw Error{
          Fault::config,
          fmt::format("slot {} uses pgoutput, but there is no publication {}", config_.slot, cite(config_.publication)),
          "name its publication with --publication, or give up what it holds with --accept-gap"};
    }
    feed_was_broken_ = gap || orphaned;
    if (record && !slot) gap = fmt::format("slot {} existed and is gone", config_.slot);
    if (slot && slot->lost) gap = fmt::format("PostgreSQL has invalidated slot {}", config_.slot);
    if (gap && !options_.accept_gap) throw gap_error(*gap);
    if (gap) report_("accepted a gap: " + *gap + "; send what was missed with replay or backfill");

    if (slot && (slot->lost || orphaned)) {
      sql_.query("SELECT pg_drop_replication_slot($1)", {config_.slot});
      report_(fmt::format("dropped slot {}, which could not be read", config_.slot));
      slot.reset();
    }
  }

  void ensure_table() {
    if (!config_.table) return;
    if (const auto table = find_table(sql_, *config_.table)) return report_("table " + table->name.str() + " exists");
    if (!options_.create_table) return;
    const auto name = place_for_table(sql_, *config_.table);
    if (sql_.query("SELECT FROM pg_namespace WHERE nspname = $1", {name.schema}).empty()) {
      sql_.query("CREATE SCHEMA " + quote_name(name.schema));
    }
    sql_.query(create_table_sql(name));
    report_("created table " + name.str());
  }

  void ensure_bookkeeping() {
    if (bookkeeping_is_whole(sql_)) return report_("schema outbox_relay exists");
    sql_.query(create_bookkeeping_sql());
    report_("created schema outbox_relay");
  }

  void ensure_publication(const MappedTable& table) {
    const auto name = cite(config_.publication);
    const auto publication = find_publication(sql_, config_.publication, table.table);
    if (!publication) {
      sql_.query(
          create_publication_sql(config_.publication, config_.table ? std::optional{table.table.name} : std::nullopt));
      report_("created publication " + name);
    } else if (config_.table && !publication->has_table && (publication->via_root || !table.table.partitioned)) {
      sql_.query(
          fmt::format("ALTER PUBLICATION {} ADD TABLE {}", quote_name(config_.publication), table.table.name.sql()));
      feed_was_broken_ = true;
      report_(fmt::format("added the table to publication {}; earlier rows are not in the stream", name));
    } else {
      report_("publication " + name + " exists");
    }
  }

  Plugin adopt_slot(const Slot& slot, const MappedTable& table) {
    if (plugin_of(slot) == Plugin::pgoutput) ensure_publication(table);
    report_(fmt::format("slot {} exists ({})", slot.name, slot.plugin));
    return plugin_of(slot);
  }

  Plugin create_slot(const MappedTable& table) {
    std::string reason = plugin_ ? "as before" : "which the server allows and which can serve the table";
    if (options_.plugin) reason = "as asked";
    if (plugin_ != Plugin::pgoutput) {
      auto objection = objection_to(Plugin::wal2json, sql_, table);
      const bool mendable = !objection;
      if (mendable) objection = try_slot(Plugin::wal2json, reason);
      if (!objection) return Plugin::wal2json;
      if (plugin_) throw Error{*objection};
      reason =
          fmt::format("because wal2json is no choice here ({})", mendable ? objection->what() : objection->cause());
    }
    if (const auto objection = objection_to(Plugin::pgoutput, sql_, table)) throw Error{*objection};
    ensure_publication(table);
    std::ignore = describe_feed(sql_, config_, Plugin::pgoutput);  // a slot that nobody can use would only retain WAL
    if (const auto refusal = try_slot(Plugin::pgoutput, reason)) throw Error{*refusal};
    return Plugin::pgoutput;
  }

  /// Delivery does not need history, so failing to make it is only a warning.
  void ensure_history() {
    if (config_.history == Bytes{}) return;
    try {
      const auto live = require_slot(sql_, config_);
      const auto history = find_history(sql_, config_.slot);
      const bool usable = history && !history->lost && !feed_was_broken_;
      if (!usable) start_history(sql_, live, history);
      report_(fmt::format(fmt::runtime(usable ? "slot {} exists" : "created slot {}, for replay"),
                          history_slot_name(config_.slot)));
      if (const auto risk = risk_to_history(sql_, config_.history)) log::warning("{}", risk->what());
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

  /// Only trying tells whether a plugin is installed and allowed.
  std::optional<Error> try_slot(Plugin plugin, const std::string& reason) {
    try {
      create_logical_slot(sql_, config_.slot, plugin);
    } catch (const Error& error) {
      if (auto refusal = plugin_refusal(plugin, error)) return refusal;
      throw;
    }
    report_(fmt::format("created slot {} with {}, {}", config_.slot, name_of(plugin), reason));
    return std::nullopt;
  }

  const DatabaseConfig& config_;
  const SetupOptions& options_;
  const std::function<void(const std::string&)>& report_;
  PgConnection sql_;
  std::optional<Plugin> plugin_;  ///< Unset while there is a free choice.
  bool feed_was_broken_ = false;  ///< Rows may have bypassed the stream, and so the history too.
};

}  // namespace

void set_up_database(const DatabaseConfig& config, const SetupOptions& options,
                     const std::function<void(const std::string&)>& report) {
  Setup{config, options, report}.run();
}

}  // namespace outbox
