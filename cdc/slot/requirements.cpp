#include "cdc/slot/requirements.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggestion.h"
#include "base/text.h"
#include "cdc/catalog/server_advice.h"
#include "cdc/slot/audit.h"
#include "cdc/slot/gaps.h"
#include "cdc/slot/history.h"

namespace outbox {
namespace {

constexpr int kFirstToPublishGenerated = 180000;
constexpr int kFirstWithExceptions = 190000;

std::string advise_pgoutput() {
  return "use a pgoutput slot: " + suggest("init --plugin pgoutput") + ", with a new --slot if one exists";
}

std::optional<Error> objection_to_table(Plugin plugin, int server_version, const CapturedTable& table) {
  const auto name = table.table.name.str();
  if (!table.table.logged) {
    return Error{Fault::config,
                 fmt::format("table {} or a partition of it is unlogged, so its rows never reach a slot", name),
                 fmt::format("ALTER TABLE {} SET LOGGED", name)};
  }
  if (const auto& heir = table.table.heir; !heir.empty()) {
    return Error{
        Fault::config, fmt::format("table {} inherits from {}, and its rows would not be sent", heir, name),
        fmt::format("use PARTITION BY with pgoutput, or if it takes no new events, ALTER TABLE {} NO INHERIT {}", heir,
                    name)};
  }
  for (const auto& column : table.mapped.used) {
    if (!table.columns.computed_on_read.contains(column)) continue;
    return Error{Fault::config,
                 fmt::format("column {} of table {} is a virtual generated column, whose value never reaches the WAL",
                             cite(column), name),
                 "drop it and add it again with GENERATED ALWAYS AS (...) STORED, or map another column with --column"};
  }
  // Its pgoutput does not notice that a table has become a partition, or has stopped being one.
  if (server_version < 150000 &&
      (table.table.partitioned || (table.table.is_partition && plugin == Plugin::pgoutput))) {
    return Error{Fault::config,
                 fmt::format("PostgreSQL 14 can leave out rows of table {}, which is {}", name,
                             table.table.partitioned ? "partitioned" : "a partition"),
                 "upgrade to PostgreSQL 15 or later, or use a plain table"};
  }
  // It names each row by its partition, and new partitions would be filtered out.
  if (plugin == Plugin::wal2json && table.table.partitioned)
    return Error{Fault::config, "wal2json cannot follow partitioned table " + name, advise_pgoutput()};
  // A publication that comes to hold its partitioned table would send its rows under that name.
  if (plugin == Plugin::pgoutput && table.table.is_partition && !table.outbox.label.empty())
    return Error{Fault::config, fmt::format("table {} is a partition", name), "give --table its partitioned table"};
  if (plugin == Plugin::pgoutput && server_version < kFirstToPublishGenerated) {
    for (const auto& column : table.mapped.used) {
      if (!table.columns.generated.contains(column)) continue;
      return Error{
          Fault::config,
          fmt::format("pgoutput does not send generated column {} of table {} before PostgreSQL 18", cite(column),
                      name),
          "use a wal2json slot (" + suggest("init --plugin wal2json") + "), or map another column with --column"};
    }
  }
  return std::nullopt;
}

/// pgoutput reports none of these faults: it just sends less.
void require_publication(PgConnection& sql, Capture& capture) {
  const auto& name = capture.record.publication;
  const auto publication = find_publication(sql, name);
  const auto refuse = [&](const std::string& cause, const std::string& change) {
    throw Error{Fault::config, fmt::format("publication {} {}", cite(name), cause),
                fmt::format("ALTER PUBLICATION {} {}", show_name(name), change)};
  };
  if (!publication) {
    throw Error{Fault::config, fmt::format("publication {} does not exist", cite(name)),
                "name the one that was made for the slot with --publication"};
  }
  if (capture.tables.empty()) return;
  if (publication->has_all_tables && sql.server_version() >= kFirstWithExceptions) {
    throw Error{
        Fault::config,
        fmt::format("publication {} is for all tables, so EXCEPT could hide rows and leave no trace", cite(name)),
        "give the relay one that lists its tables; see docs/recovery.md"};
  }
  if (!publication->publishes_inserts) refuse("does not publish inserts", "SET (publish = 'insert')");
  const auto is_partitioned = [](const CapturedTable& table) { return table.table.partitioned; };
  if (!publication->via_root && std::ranges::any_of(capture.tables, is_partitioned))
    refuse("sends partitions under their own names", "SET (publish_via_partition_root = true)");
  // A table that has joined is for find_gap() to judge, and one that joins later is published as it does.
  if (!find_record(sql, capture.record.slot)) {
    const auto published = published_tables(sql, name);
    for (const auto& each : capture.tables) {
      if (const auto table = each.table.name.str(); !published.contains(each.table.oid))
        refuse("does not hold table " + table, "ADD TABLE " + table);
    }
  }
  if (const auto lost = find_lost_column(sql, capture)) {
    const auto table = lost->owner->table.name.str();
    refuse(fmt::format("leaves out column {} of table {}", cite(lost->name), table),
           lost->is_generated
               ? "SET (publish_generated_columns = stored)"
               : fmt::format("DROP TABLE {0}; ALTER PUBLICATION {1} ADD TABLE {0}", table, show_name(name)));
  }
  auto filters = row_filters(sql, name);
  for (auto& table : capture.tables) table.row_filter = filters[table.table.oid];
}

}  // namespace

void require_logical_wal(PgConnection& sql) {
  const auto level = server_setting(sql, "wal_level");
  // From version 19, a logical slot raises that level for as long as it exists.
  const bool rises = level == "replica" && !server_setting(sql, "effective_wal_level").empty();
  if (level != "logical" && !rises) {
    throw Error{Fault::config, fmt::format("wal_level is {}, not logical", level),
                // RDS derives the level from a setting of its own.
                server_setting(sql, "rds.logical_replication").empty()
                    ? how_to_set(sql, "wal_level", "logical")
                    : how_to_set(sql, "rds.logical_replication", "1")};
  }
}

void require_replication_role(PgConnection& sql) {
  // Managed services grant the right through a role of their own, so only trying tells.
  try {
    const PgConnection replication{sql.server(), PgConnection::Mode::replication};
  } catch (const Error& error) {
    if (error.sqlstate() != "42501") throw;
    throw Error{error.fault(), error.cause(), how_to_allow_replication(sql), error.sqlstate()};
  }
}

void require_own_kind(PgConnection& sql, const Slot& slot) {
  if (const auto hint = slot.in_this_database ? std::nullopt : point_to_other_slots(sql, slot.name, Fault::config))
    throw Error{*hint};
  std::ignore = plugin_of(slot);
}

Slot require_slot(PgConnection& sql, const std::string& name) {
  auto slot = find_slot(sql, name);
  const auto record = find_record(sql, name);
  if (record && record->rows_before_upgrade) {
    throw Error{
        Fault::config, fmt::format("slot {} is prepared for a major upgrade", name),
        fmt::format("after the upgrade, or to call it off, run {}", suggest("init" + flags_for_slot(sql, name)))};
  }
  if (!slot && record) throw gap_error(fmt::format("slot {} existed and is gone", name));
  // Without a record, a first start cannot be told from a lost slot. Making the slot here would hide the loss.
  if (!slot) {
    throw point_to_other_slots(sql, name, Fault::gap)
        .value_or(Error{Fault::gap, fmt::format("slot {} does not exist", name),
                        fmt::format("on a first start, run {}; if it once did, see docs/recovery.md#a-lost-slot",
                                    suggest("init"))});
  }
  require_own_kind(sql, *slot);
  if (slot->lost) throw gap_error(slot->describe_invalidation());
  // History is made after the record.
  if (!record && find_history(sql, name)) throw gap_error(describe_lost_record(name));
  return *slot;
}

Slot oldest_slot(PgConnection& sql, const std::string& name) {
  auto history = find_history(sql, name);
  if (!history || history->lost || history->confirmed == Lsn{} || !find_record(sql, name))
    return require_slot(sql, name);
  auto live = find_slot(sql, name);
  // The live slot is saved lazily, and the history slot at each advance.
  const bool live_is_older = live && live->in_this_database && !live->lost && live->confirmed < history->confirmed;
  return live_is_older ? *live : *history;
}

std::optional<Error> objection_to(Plugin plugin, PgConnection& sql, const CapturedTables& tables) {
  // wal2json sends the database's own bytes, whatever the client's encoding.
  if (const auto encoding = plugin == Plugin::wal2json ? server_setting(sql, "server_encoding") : "UTF8";
      encoding != "UTF8")
    return Error{Fault::config, fmt::format("wal2json needs a UTF8 database, and this one is {}", encoding),
                 advise_pgoutput()};
  for (const auto& table : tables) {
    if (auto objection = table.is_read() ? objection_to_table(plugin, sql.server_version(), table) : std::nullopt)
      return objection;
  }
  return std::nullopt;
}

std::optional<Error> plugin_refusal(Plugin plugin, const Error& error) {
  // undefined_file
  if (error.sqlstate() == "58P01" && error.cause().find(name_of(plugin)) != std::string::npos) {
    return Error{Fault::config, error.cause(),
                 plugin == Plugin::wal2json ? "install wal2json on the server, or use --plugin pgoutput"
                                            : "pgoutput comes with PostgreSQL, so check dynamic_library_path"};
  }
  // insufficient_privilege, which for a role that may replicate means a plugin that is not listed
  if (error.sqlstate() != "42501") return std::nullopt;
  return Error{Fault::config, error.cause(),
               fmt::format("add {} to output_plugin_libraries in postgresql.conf and reload", name_of(plugin))};
}

void require_same_names(PgConnection& sql, const CaptureConfig& config, const SlotRecord& record) {
  if (!record.names_tables && config.choice != TableChoice::every)
    std::ignore = list_tables(sql, config.choosing(TableChoice::whole_slot));
  if (!record.publication.empty() && record.publication != config.publication)
    throw set_up_otherwise(config.slot, "publication", record.publication, config.publication);
  // A prefix can be added freely. Going without a recorded one would pass over its messages.
  if (!record.message_prefix.empty() && record.message_prefix != config.message_prefix)
    throw set_up_otherwise(config.slot, "message-prefix", record.message_prefix, config.message_prefix);
}

Capture empty_capture(PgConnection& sql, const std::string& publication, Plugin plugin) {
  Capture capture{{}, plugin, {.publication = plugin == Plugin::pgoutput ? publication : ""}};
  if (plugin == Plugin::pgoutput) require_publication(sql, capture);
  return capture;
}

Capture describe_capture(PgConnection& sql, const CaptureConfig& config, Plugin plugin) {
  Capture capture{
      require_tables(sql, config), plugin,
      find_record(sql, config.slot).value_or(SlotRecord{.slot = config.slot, .names_tables = config.names_several()})};
  if (const auto objection = objection_to(plugin, sql, capture.tables)) throw Error{*objection};
  capture.record.message_prefix = config.message_prefix;
  capture.record.publication = plugin == Plugin::pgoutput ? config.publication : "";
  if (plugin == Plugin::pgoutput) require_publication(sql, capture);
  return capture;
}

Capture require_capture(PgConnection& sql, const CaptureConfig& config, Plugin plugin) {
  if (const auto record = find_record(sql, config.slot)) {
    if (!record->noticed_gap.empty()) throw gap_error(record->noticed_gap);
    require_same_names(sql, config, *record);
    if (const auto cause = find_gap(sql, *record)) throw gap_error(*cause);
  }
  return describe_capture(sql, config, plugin);
}

void require_no_missed_rows(PgConnection& sql, const Capture& capture, const std::string& readable_slot) {
  if (const auto cause = audit_if_changed(sql, capture, readable_slot)) throw gap_error(*cause);
}

Inspection inspect_slot(PgConnection& sql, const CaptureConfig& config) {
  auto slot = require_slot(sql, config.slot);
  require_not_a_history(sql, slot.name);
  require_free(slot);
  auto capture = require_capture(sql, config, plugin_of(slot));
  require_no_missed_rows(sql, capture, slot.name);
  const auto check = require_unmoved(sql, slot, false);
  if (check.verdict == PositionVerdict::resend)
    throw Error{Fault::temporary, check.concern->cause(), "let a relay send those events again first"};
  const auto settled = check.resume_point(slot.confirmed, config.message_prefix);
  return {std::move(slot), std::move(capture), settled};
}

}  // namespace outbox
