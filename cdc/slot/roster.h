#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cdc/slot/capture.h"

// The roster of a slot that serves several tables is its part of outbox_relay.tables; see schemas/tables.sql.
// Everything here blocks and throws Error.
namespace outbox {

/// The roster will have every change that commits before this LSN, when it is read afterwards.
[[nodiscard]] Lsn roster_horizon(PgConnection& sql, const std::string& slot);

/// Each with what the catalog says of the table itself, and with no choice made. In a restored dump, a table is found
/// by its name.
[[nodiscard]] CapturedTables read_roster(PgConnection& sql, const std::string& slot);

/// What is no longer as the roster says, if anything.
[[nodiscard]] std::optional<std::string> break_in_roster(PgConnection& sql, const CaptureIdentity& capture);

/// The values of --table that select the tables which have not left.
[[nodiscard]] std::vector<std::string> patterns_of(PgConnection& sql, const std::string& slot);

/// An SQL expression for the OID of the capture's table, or for the set of those that are in its roster now.
[[nodiscard]] std::string table_oids_sql(const CaptureIdentity& capture);

}  // namespace outbox
