#include "cdc/slot/requirements.h"

#include <fmt/core.h>

#include "base/suggestion.h"
#include "base/text.h"
#include "cdc/slot/audit.h"
#include "cdc/slot/gaps.h"
#include "cdc/slot/server_advice.h"

namespace outbox {
namespace {

constexpr int kFirstToPublishGenerated = 180000;

/// pgoutput reports none of these faults: it just sends less.
Publication require_publication(PgConnection& sql, const std::string& name, const MappedTable& source) {
  const auto& table = source.table;
  const auto publication = find_publication(sql, name, table);
  const auto refuse = [&](const std::string& cause, const std::string& change) {
    throw Error{Fault::config, fmt::format("publication {} {}", cite(name), cause),
                fmt::format("ALTER PUBLICATION {} {}", show_name(name), change)};
  };
  if (!publication) {
    throw Error{Fault::config, fmt::format("publication {} does not exist", cite(name)),
                "name the one that was made for the slot with --publication"};
  }
  if (table.oid == 0) return *publication;
  if (!publication->publishes_inserts) refuse("does not publish inserts", "SET (publish = 'insert')");
  if (table.partitioned && !publication->via_root) {
    refuse("sends partitions under their own names", "SET (publish_via_partition_root = true)");
  }
  if (!publication->has_table) refuse("does not hold table " + table.name.str(), "ADD TABLE " + table.name.str());
  const auto unpublished = unpublished_columns(sql, name, table);
  for (const auto& column : source.mapped.used) {
    if (!unpublished.contains(column)) continue;
    refuse("leaves out column " + cite(column),
           source.columns.generated.contains(column)
               ? "SET (publish_generated_columns = stored)"
               : fmt::format("DROP TABLE {0}; ALTER PUBLICATION {1} ADD TABLE {0}", table.name.str(), show_name(name)));
  }
  return *publication;
}

}  // namespace

void require_logical_wal(PgConnection& sql) {
  if (const auto level = server_setting(sql, "wal_level"); level != "logical") {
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

Slot require_slot(PgConnection& sql, const std::string& name) {
  auto slot = find_slot(sql, name);
  const auto record = find_record(sql, name);
  if (record && record->rows_when_prepared) {
    throw Error{
        Fault::config, fmt::format("slot {} is prepared for a major upgrade", name),
        fmt::format("after the upgrade, or to call it off, run {}", suggest("init" + flags_for_slot(sql, name)))};
  }
  if (!slot && record) throw gap_error(fmt::format("slot {} existed and is gone", name));
  // Without a record, a first start cannot be told from a lost slot. Making the slot here would hide the loss.
  if (!slot) {
    const auto gap = gap_error("if it ever did, it is lost");
    throw Error{Fault::gap, fmt::format("slot {} does not exist", name),
                fmt::format("on a first start, run {}; {}", suggest("init"), gap.what())};
  }
  std::ignore = plugin_of(*slot);
  if (slot->lost) throw gap_error(slot->describe_invalidation());
  return *slot;
}

MappedTable require_table(PgConnection& sql, const CaptureConfig& config) {
  if (!config.table) return {};
  const auto table = find_table(sql, *config.table);
  if (!table) {
    throw Error{Fault::config, fmt::format("table {} does not exist", config.table->str()),
                R"(check --table (a name with capitals needs double quotes: '"Outbox"'), or make the table with )" +
                    suggest("init --create-table") +
                    std::string{config.message_prefix.empty() ? "" : "; for logical messages alone, give --table ''"}};
  }
  if (!table->ordinary && !table->partitioned) {
    throw Error{Fault::config, table->name.str() + " is not a table", "give --table the table that the inserts go to"};
  }
  auto columns = read_columns(sql, *table);
  try {
    auto mapped = config.map_columns(columns.layout);
    return {*table, std::move(columns), std::move(mapped)};
  } catch (const Error& error) {
    throw Error{error.fault(), fmt::format("table {}: {}", table->name.str(), error.cause()), error.remedy()};
  }
}

std::optional<Error> objection_to(Plugin plugin, PgConnection& sql, const MappedTable& table) {
  const auto name = table.table.name.str();
  if (table.table.oid != 0 && !table.table.logged) {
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
  if (plugin == Plugin::wal2json) {
    const auto remedy =
        "use a pgoutput slot: " + suggest("init --plugin pgoutput") + ", with a new --slot if one exists";
    // wal2json sends the database's own bytes, whatever the client's encoding.
    if (const auto encoding = server_setting(sql, "server_encoding"); encoding != "UTF8") {
      return Error{Fault::config, fmt::format("wal2json needs a UTF8 database, and this one is {}", encoding), remedy};
    }
    // It names each row by its partition, and new partitions would be filtered out.
    if (table.table.partitioned)
      return Error{Fault::config, "wal2json cannot follow partitioned table " + name, remedy};
  } else if (sql.server_version() < kFirstToPublishGenerated) {
    for (const auto& column : table.mapped.used) {
      if (!table.columns.generated.contains(column)) continue;
      return Error{
          Fault::config, fmt::format("pgoutput does not send generated column {} before PostgreSQL 18", cite(column)),
          "use a wal2json slot (" + suggest("init --plugin wal2json") + "), or map another column with --column"};
    }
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

void require_same_names(PgConnection& sql, const CaptureConfig& config, const CaptureIdentity& recorded) {
  const auto refuse = [&](const std::string& object, const std::string& was, const std::string& is) {
    throw Error{Fault::config,
                fmt::format("slot {} was set up for {} {}, not {}", config.slot, object, cite(was), cite(is)),
                fmt::format("correct --{0} or --slot; to change the slot's {0}, run {1}", object,
                            suggest("init --accept-gap"))};
  };
  auto wanted = config.table.value_or(TableName{});
  if (const auto found = config.table ? find_table(sql, wanted) : std::nullopt) wanted = found->name;
  const auto was = recorded.table_oid == 0 ? TableName{} : TableName::parse(recorded.table_name);
  if (wanted.name != was.name || (!wanted.schema.empty() && wanted.schema != was.schema)) {
    refuse("table", recorded.table_name, config.table ? wanted.str() : "");
  }
  if (!recorded.publication.empty() && recorded.publication != config.publication) {
    refuse("publication", recorded.publication, config.publication);
  }
  // A prefix can be added freely. Going without a recorded one would pass over its messages.
  if (!recorded.message_prefix.empty() && recorded.message_prefix != config.message_prefix) {
    refuse("message-prefix", recorded.message_prefix, config.message_prefix);
  }
}

Capture describe_capture(PgConnection& sql, const CaptureConfig& config, Plugin plugin) {
  Capture capture{require_table(sql, config), plugin};
  if (const auto objection = objection_to(plugin, sql, capture)) throw Error{*objection};
  if (config.table) capture.identity = {capture.table.name.str(), capture.table.oid};
  capture.identity.message_prefix = config.message_prefix;
  if (plugin == Plugin::pgoutput) {
    capture.identity.publication = config.publication;
    const auto publication = require_publication(sql, config.publication, capture);
    capture.identity.membership_oid = publication.membership;
    capture.has_row_filter = !publication.row_filter.empty();
  } else {
    capture.identity.name_stamp = capture.table.name_stamp;
  }
  return capture;
}

Capture require_capture(PgConnection& sql, const CaptureConfig& config, Plugin plugin) {
  const auto record = find_record(sql, config.slot);
  if (record) {
    require_same_names(sql, config, record->capture);
    if (const auto cause = break_in(sql, *record)) throw gap_error(*cause);
  }
  auto capture = describe_capture(sql, config, plugin);
  if (record) capture.complete_from = record->complete_from;
  return capture;
}

void require_no_missed_rows(PgConnection& sql, const Capture& capture, const std::string& slot,
                            const std::string& readable_slot) {
  if (const auto cause = audit_if_changed(sql, capture, slot, readable_slot)) throw gap_error(*cause);
}

}  // namespace outbox
