#pragma once

#include <optional>
#include <string>

#include "cdc/pg/connection.h"
#include "cdc/slot/capture.h"

// The schema outbox_relay, where `init` records each slot. Everything here blocks and throws Error.
namespace outbox {

/// A row of outbox_relay.slots.
struct SlotRecord {
  CaptureIdentity capture;
  Lsn complete_from;
  std::string noticed_break;
  /// Set from `prepare-upgrade` until `init`: how many rows the table had. Nothing else in the record counts meanwhile.
  std::optional<std::int64_t> rows_when_prepared;
  bool has_deferred_events = false;
};

/// An SQL condition: every table of the schema outbox_relay exists.
inline constexpr std::string_view kBookkeepingIsWhole =
    "(SELECT count(*) = 4 FROM pg_tables WHERE schemaname = 'outbox_relay' AND tablename IN ('schema_version', "
    "'slots', 'parked', 'park_requests'))";

[[nodiscard]] bool bookkeeping_is_whole(PgConnection& sql);

/// Whether outbox_relay.`table` exists and this role may read it.
[[nodiscard]] bool has_bookkeeping(PgConnection& sql, const std::string& table = "slots");

/// Nothing also if there is no bookkeeping schema. Throws Error if a later release has changed that schema.
[[nodiscard]] std::optional<SlotRecord> find_record(PgConnection& sql, const std::string& slot);

/// The flags, each after a space, that a suggested command needs to name this slot and what it was set up for.
[[nodiscard]] std::string flags_for_slot(PgConnection& sql, const std::string& slot);

/// Some breaks leave no trace once they are mended, so they are written down, if this role may.
void note_break(PgConnection& sql, const std::string& slot, const std::string& cause);

/// Sets SlotRecord::rows_when_prepared, or clears it.
void note_preparation(PgConnection& sql, const std::string& slot, std::optional<std::int64_t> rows);

}  // namespace outbox
