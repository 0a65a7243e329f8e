#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/timestamp.h"
#include "cdc/pg/connection.h"

// A slot's row in outbox_relay.slots, whose columns are described there. Everything here blocks and throws Error.
namespace outbox {

struct SlotRecord {
  std::string slot;
  std::string publication;
  std::string message_prefix;
  bool names_tables = false;  ///< Its messages say which table they are from, and so do the ids of tables that join.
  Lsn complete_from;
  std::string noticed_gap;
  std::optional<std::int64_t> rows_before_upgrade;  ///< While it is set, nothing else in the record counts.
  std::string source_id;  ///< Tells its CloudEvents from those of a slot of the same name elsewhere. May be empty.
  Lsn accounted_from;
};

/// Nothing also if there is no schema outbox_relay. Throws as has_schema() does.
[[nodiscard]] std::optional<SlotRecord> find_record(PgConnection& sql, const std::string& slot);

/// If the database has neither that slot nor its record, but records of others: the error that names those.
[[nodiscard]] std::optional<Error> point_to_other_slots(PgConnection& sql, const std::string& slot, Fault fault);

/// The same as find_record(), for what cannot be done without one.
SlotRecord require_record(PgConnection& sql, const std::string& slot);

/// The flags, each after a space, that a suggested command needs to name this slot and what it was set up for.
[[nodiscard]] std::string flags_for_slot(PgConnection& sql, const std::string& slot);

/// See Origin::server_starts. This also writes down the present one.
[[nodiscard]] std::vector<Timestamp> note_server_start(PgConnection& sql, const std::string& slot);

/// Some gaps leave no trace once their cause is mended, so they are written down.
void note_gap(PgConnection& sql, const std::string& slot, const std::string& cause);

/// Sets SlotRecord::rows_before_upgrade, or clears it.
void note_upgrade(PgConnection& sql, const std::string& slot, std::optional<std::int64_t> rows);

}  // namespace outbox
