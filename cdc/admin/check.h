#pragma once

#include "base/finding.h"
#include "cdc/store/postgres_store.h"

namespace outbox {

/// Applies the tests that `run` applies at start, but goes on after a failure. Changes nothing. Blocks.
void check_database(const PostgresAddress& address, const CaptureConfig& config, const StoreNeeds& store, Bytes history,
                    Findings& findings);

}  // namespace outbox
