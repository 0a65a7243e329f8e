#pragma once

#include <string>

#include "cdc/setup/plan.h"
#include "cdc/store/cleanup.h"

namespace outbox {

/// The plan as a psql script that is safe to repeat, with the role that the relay logs in as and the grants that it
/// needs on the outbox. `init` itself leaves those two to the administrator who runs it. Needs no server.
[[nodiscard]] std::string setup_script(const SetupPlan& plan, const CleanupConfig& cleanup, const std::string& role);

}  // namespace outbox
