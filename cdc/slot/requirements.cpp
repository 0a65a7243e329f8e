#include "cdc/slot/requirements.h"

#include <fmt/core.h>

#include "base/text.h"

namespace outbox {
namespace {

constexpr int kFirstToPublishGenerated = 180000;

Oid require_publication(PgConnection& sql, const std::string& name, const MappedTable& source) {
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
  if (table.oid == 0) return publication->membership;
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
  return publication->membership;
}

}  // namespace

Error gap_error(const std::string& cause) {
  return {Fault::gap, cause + ", so events may have been missed",
          "to recover: (1) mend the cause and run `outbox-relay init --accept-gap`, (2) send what was missed with "
          "`outbox-relay replay` or `outbox-relay backfill`, (3) start the relay; see docs/recovery.md"};
}

void require_logical_wal(PgConnection& sql) {
  if (const auto level = server_setting(sql, "wal_level"); level != "logical") {
    throw Error{Fault::config, fmt::format("wal_level is {}, not logical", level),
                "ALTER SYSTEM SET wal_level = logical, and restart PostgreSQL"};
  }
}

void require_replication_role(PgConnection& sql) {
  // Managed services grant the right through a role of their own, so only trying tells.
  const PgConnection replication{sql.server(), PgConnection::Mode::replication};
}

Slot require_slot(PgConnection& sql, const DatabaseConfig& config) {
  auto slot = find_slot(sql, config.slot);
  if (!slot && find_record(sql, config.slot)) throw gap_error(fmt::format("slot {} existed and is gone", config.slot));
  if (!slot) {
    const auto gap = gap_error("if it ever did, it is lost");
    throw Error{Fault::gap, fmt::format("slot {} does not exist", config.slot),
                fmt::format("on a first start, run `outbox-relay init`; {}", gap.what())};
  }
  std::ignore = plugin_of(*slot);
  if (slot->lost) throw gap_error(fmt::format("PostgreSQL has invalidated slot {}", config.slot));
  return *slot;
}

MappedTable require_table(PgConnection& sql, const DatabaseConfig& config) {
  if (!config.table) return {};
  const auto table = find_table(sql, *config.table);
  if (!table) {
    throw Error{Fault::config, fmt::format("table {} does not exist", config.table->str()),
                R"(check --table (a name with capitals needs double quotes: '"Outbox"'), or make the table with )"
                "`outbox-relay init --create-table`" +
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
  if (plugin == Plugin::wal2json) {
    const auto* remedy = "use a pgoutput slot: `outbox-relay init --plugin pgoutput`, with a new --slot if one exists";
    if (const auto encoding = server_setting(sql, "server_encoding"); encoding != "UTF8") {
      return Error{Fault::config, fmt::format("wal2json needs a UTF8 database, and this one is {}", encoding), remedy};
    }
    if (table.table.partitioned)
      return Error{Fault::config, "wal2json cannot follow partitioned table " + name, remedy};
  } else if (sql.server_version() < kFirstToPublishGenerated) {
    for (const auto& column : table.mapped.used) {
      if (!table.columns.generated.contains(column)) continue;
      return Error{Fault::config,
                   fmt::format("pgoutput does not send generated column {} before PostgreSQL 18", cite(column)),
                   "use a wal2json slot (`outbox-relay init --plugin wal2json`), or map another column with --column"};
    }
  }
  return std::nullopt;
}

std::optional<Error> plugin_refusal(Plugin plugin, const Error& error) {
  if (error.sqlstate() == "58P01" && error.cause().find(name_of(plugin)) != std::string::npos) {
    return Error{Fault::config, error.cause(),
                 plugin == Plugin::wal2json ? "install wal2json on the server, or use --plugin pgoutput"
                                            : "pgoutput comes with PostgreSQL, so check dynamic_library_path"};
  }
  if (error.sqlstate() != "42501") return std::nullopt;
  return Error{Fault::config, error.cause(),
               fmt::format("add {} to output_plugin_libraries in postgresql.conf and reload", name_of(plugin))};
}

std::optional<std::string> break_in(PgConnection& sql, const FeedIdentity& expected) {
  Table table;
  if (expected.table_oid != 0) {
    const auto found = find_table(sql, TableName::parse(expected.table_name));
    if (!found) return fmt::format("table {} was dropped or renamed", expected.table_name);
    if (found->oid != expected.table_oid) return fmt::format("table {} was replaced by another", expected.table_name);
    if (!found->logged) return fmt::format("table {} or a partition of it was made unlogged", expected.table_name);
    if (!found->heir.empty()) return fmt::format("table {} came to inherit from {}", found->heir, expected.table_name);
    const auto& stamp = expected.name_stamp;
    if (!stamp.empty() && stamp != found->name_stamp &&
        split(stamp, '/').front() == split(found->name_stamp, '/').front()) {
      return fmt::format("table {} had another name for a time", expected.table_name);
    }
    table = *found;
  }
  if (expected.publication.empty()) return std::nullopt;
  const auto publication = find_publication(sql, expected.publication, table);
  if (!publication) return fmt::format("publication {} was dropped", cite(expected.publication));
  const bool feeds = table.oid == 0 || (publication->has_table && publication->publishes_inserts);
  if (feeds && publication->membership == expected.membership_oid) return std::nullopt;
  return fmt::format("inserts into table {} left publication {}", expected.table_name, cite(expected.publication));
}

std::optional<std::string> break_in(PgConnection& sql, const SlotRecord& record) {
  return record.noticed_break.empty() ? break_in(sql, record.feed) : record.noticed_break;
}

void require_same_names(PgConnection& sql, const DatabaseConfig& config, const FeedIdentity& recorded) {
  const auto refuse = [&](const std::string& object, const std::string& was, const std::string& is) {
    throw Error{
        Fault::config, fmt::format("slot {} was set up for {} {}, not {}", config.slot, object, cite(was), cite(is)),
        fmt::format("correct --{0} or --slot; to change the slot's {0}, run `outbox-relay init --accept-gap`", object)};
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
  if (!recorded.message_prefix.empty() && recorded.message_prefix != config.message_prefix) {
    refuse("message-prefix", recorded.message_prefix, config.message_prefix);
  }
}

Feed describe_feed(PgConnection& sql, const DatabaseConfig& config, Plugin plugin) {
  Feed feed{require_table(sql, config), plugin};
  if (const auto objection = objection_to(plugin, sql, feed)) throw Error{*objection};
  if (config.table) feed.identity = {feed.table.name.str(), feed.table.oid};
  feed.identity.message_prefix = config.message_prefix;
  if (plugin == Plugin::pgoutput) {
    feed.identity.publication = config.publication;
    feed.identity.membership_oid = require_publication(sql, config.publication, feed);
  } else {
    feed.identity.name_stamp = feed.table.name_stamp;
  }
  return feed;
}

Feed require_feed(PgConnection& sql, const DatabaseConfig& config, Plugin plugin) {
  const auto record = find_record(sql, config.slot);
  if (record) {
    require_same_names(sql, config, record->feed);
    if (const auto cause = break_in(sql, *record)) throw gap_error(*cause);
  }
  auto feed = describe_feed(sql, config, plugin);
  if (record) feed.complete_from = record->complete_from;
  return feed;
}

}  // namespace outbox
