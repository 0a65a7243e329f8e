#pragma once

#include <optional>
#include <string>

#include "cdc/slot/bookkeeping.h"
#include "cdc/slot/catalog.h"
#include "cdc/slot/slots.h"

// A feed is the path from the table, through the publication if there is one, into a slot. A break in it raises no
// error in PostgreSQL: the stream is merely empty while the slot moves on. Every function here throws Error instead.
namespace outbox {

struct MappedTable {
  Table table;  ///< Has no name if the relay runs without a table.
  TableColumns columns;
  MappedColumns mapped;
};

struct Feed : MappedTable {
  Plugin plugin;
  FeedIdentity identity;
  Lsn complete_from;
};

void require_logical_wal(PgConnection& sql);
void require_replication_role(PgConnection& sql);

/// The configured slot, which must exist, be valid and be one that the relay can read.
[[nodiscard]] Slot require_slot(PgConnection& sql, const DatabaseConfig& config);

/// The configured table, which must exist and fit the mapping.
[[nodiscard]] MappedTable require_table(PgConnection& sql, const DatabaseConfig& config);

/// Why `plugin` cannot serve the table, whatever publication is made; nothing if it can.
[[nodiscard]] std::optional<Error> objection_to(Plugin plugin, PgConnection& sql, const MappedTable& table);

/// The cause and remedy, if `error`, from creating or starting a slot, means that the server will not load `plugin`.
[[nodiscard]] std::optional<Error> plugin_refusal(Plugin plugin, const Error& error);

/// How the feed differs from what it was; nothing if it does not.
[[nodiscard]] std::optional<std::string> break_in(PgConnection& sql, const FeedIdentity& expected);
[[nodiscard]] std::optional<std::string> break_in(PgConnection& sql, const SlotRecord& record);

/// The record must be for the configured table, publication and message prefix, or the settings are wrong.
void require_same_names(PgConnection& sql, const DatabaseConfig& config, const FeedIdentity& recorded);

/// The feed as it is now, whatever its record says.
[[nodiscard]] Feed describe_feed(PgConnection& sql, const DatabaseConfig& config, Plugin plugin);

/// The feed as it is now, which must also be as it was recorded.
[[nodiscard]] Feed require_feed(PgConnection& sql, const DatabaseConfig& config, Plugin plugin);

/// The error for events that may have been missed, with the steps to recover.
[[nodiscard]] Error gap_error(const std::string& cause);

}  // namespace outbox
