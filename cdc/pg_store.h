#pragma once

#include <memory>

#include "base/store.h"
#include "cdc/config.h"

namespace outbox {

/// The Store for PostgreSQL. It has a connection of its own, opened for the first batch.
[[nodiscard]] std::unique_ptr<Store> make_postgres_store(const DatabaseConfig& config);

}  // namespace outbox
