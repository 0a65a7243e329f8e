#pragma once

#include "base/finding.h"
#include "cdc/slot/requirements.h"

namespace outbox {

/// Adds the checks that can only warn: what does not stop the relay today, and may hurt on a bad day.
/// `slot` is null if there is none yet.
void add_warnings(PgConnection& sql, const CaptureConfig& config, const Slot* slot, Bytes history, Findings& findings);

/// What works with this table and these settings, but probably not as it was meant.
[[nodiscard]] Findings table_warnings(PgConnection& sql, const MappedTable& table);

void log_warnings(const Findings& findings);

/// Why two events may get the same id; nothing if they cannot. It is apart because it needs a table that fits.
[[nodiscard]] std::optional<Error> risk_to_ids(const Capture& capture);

/// Whether the application's commits may wait for the relay's reports.
[[nodiscard]] bool counts_as_synchronous_standby(PgConnection& sql);

}  // namespace outbox
