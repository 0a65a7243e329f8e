#pragma once

#include "base/finding.h"
#include "cdc/pg/config.h"

namespace outbox {

/// Applies the tests that `run` applies at start, but goes on after a failure. Changes nothing. Blocks.
void check_database(const DatabaseConfig& config, Findings& findings);

}  // namespace outbox
