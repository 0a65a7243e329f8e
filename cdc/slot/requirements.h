#pragma once

#include <optional>
#include <string>

#include "cdc/catalog/slots.h"
#include "cdc/slot/capture.h"
#include "cdc/slot/position_check.h"

// What has to be true before a slot is read. `run`, `check`, `init` and the other verbs all ask here, so they cannot
// disagree. Everything blocks, and throws an Error that names the fix.
namespace outbox {

void require_logical_wal(PgConnection& sql);
void require_replication_role(PgConnection& sql);

/// The slot must exist, be valid and be one that the relay can read.
[[nodiscard]] Slot require_slot(PgConnection& sql, const std::string& name);

/// The readable slot that reaches furthest back: its history, or after a server restart perhaps itself.
[[nodiscard]] Slot oldest_slot(PgConnection& sql, const std::string& name);

/// Why `plugin` cannot serve one of the tables, whatever publication is made; nothing if it can serve all.
[[nodiscard]] std::optional<Error> objection_to(Plugin plugin, PgConnection& sql, const CapturedTables& tables);

/// The cause and remedy, if `error`, from creating or starting a slot, means that the server will not load `plugin`.
[[nodiscard]] std::optional<Error> plugin_refusal(Plugin plugin, const Error& error);

/// The record must be for the configured table, publication and message prefix, or the settings are wrong.
void require_same_names(PgConnection& sql, const CaptureConfig& config, const SlotRecord& record);

/// A capture without any table, for reading the times of commits.
[[nodiscard]] Capture empty_capture(PgConnection& sql, const std::string& publication, Plugin plugin);

/// The capture as it is now, whatever its record says.
[[nodiscard]] Capture describe_capture(PgConnection& sql, const CaptureConfig& config, Plugin plugin);

/// The capture as it is now, which must also be as it was recorded.
[[nodiscard]] Capture require_capture(PgConnection& sql, const CaptureConfig& config, Plugin plugin);

/// For a capture that is as it was recorded, but may have been different in between. See audit_if_changed().
void require_no_missed_rows(PgConnection& sql, const Capture& capture, const std::string& readable_slot);

/// A slot that is free, and that has passed every test for a gap.
struct Inspection {
  Slot slot;
  Capture capture;
  Position settled;
};

/// All of the above, for a verb that is about to move or drop the slot.
[[nodiscard]] Inspection inspect_slot(PgConnection& sql, const CaptureConfig& config);

/// Throws unless a relay in this database could read the slot.
void require_own_kind(PgConnection& sql, const Slot& slot);

}  // namespace outbox
