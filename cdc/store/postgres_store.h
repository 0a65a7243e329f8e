#pragma once

#include <memory>

#include "base/store.h"
#include "cdc/store/cleanup.h"

namespace outbox {

/// The writes that the settings may ask of the store.
struct StoreNeeds {
  CleanupConfig cleanup;
  bool sets_aside = false;  ///< Events may be set aside, so a failover can undo the only copy of one.
};

/// These throw Error unless those writes can work. It is better to hear of that at start than from the first bad event.
void require_cleanup(PgConnection& sql, const CleanupConfig& cleanup, const CapturedTables& tables);
void require_store(PgConnection& sql, const StoreNeeds& needs, const std::string& slot, const CapturedTables& tables);

/// The Store for PostgreSQL. It has a connection of its own, opened for the first batch.
[[nodiscard]] std::unique_ptr<Store> make_postgres_store(PostgresAddress address, CaptureConfig capture,
                                                         CleanupConfig cleanup);

}  // namespace outbox
