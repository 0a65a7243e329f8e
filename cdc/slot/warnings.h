#pragma once

#include "base/finding.h"
#include "cdc/slot/requirements.h"

namespace outbox {

/// Adds the checks that can only warn: what does not stop the relay today, and may hurt on a bad day.
/// `slot` is null if there is none yet.
void add_warnings(PgConnection& sql, const CaptureConfig& config, const Slot* slot, Bytes history, Findings& findings);

}  // namespace outbox
