#pragma once

#include "base/finding.h"
#include "cdc/slot/requirements.h"

namespace outbox {

/// Adds the checks that can only warn: what does not stop the relay today, and may hurt on a bad day.
/// `slot` is null if there is none yet.
void add_warnings(PgConnection& sql, const CaptureConfig& config, const Slot* slot, Bytes history, Findings& findings);

/// What works with these tables and these settings, but probably not as it was meant.
[[nodiscard]] Findings table_warnings(PgConnection& sql, const CapturedTables& tables);

void log_warnings(const Findings& findings);

/// Adds the warnings about tables whose events do not go out: those that the settings select and `init` has not added,
/// and those in the publication that look like outboxes.
void add_unrelayed(PgConnection& sql, const CaptureConfig& config, const Capture& capture, Findings& findings);

/// Why two events may get the same id; nothing if they cannot. It is apart because it needs a table that fits.
[[nodiscard]] std::optional<Error> risk_to_ids(const Capture& capture);

/// Whether the application's commits may wait for the relay's reports.
[[nodiscard]] bool counts_as_synchronous_standby(PgConnection& sql);

}  // namespace outbox
