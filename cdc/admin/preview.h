#pragma once

#include "cdc/admin/diagnosis.h"
#include "cdc/setup/apply.h"

namespace outbox {

/// Tells which of the plan's steps after the tables would change something, and changes nothing. `why_plugin` is for a
/// new slot. Blocks; throws Error.
void preview_plan(PgConnection& sql, const SetupPlan& plan, const Diagnosis& found, const std::string& why_plugin,
                  const Report& report);

}  // namespace outbox
