#pragma once

#include <memory>

#include "base/store.h"
#include "cdc/slot/requirements.h"

namespace outbox {

/// Throws Error unless the clean-up and the parking that `config` asks for can work.
void require_store(PgConnection& sql, const DatabaseConfig& config, const MappedTable& table);

/// The Store for PostgreSQL. It has a connection of its own, opened for the first batch.
[[nodiscard]] std::unique_ptr<Store> make_postgres_store(const DatabaseConfig& config);

}  // namespace outbox
