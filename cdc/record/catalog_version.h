#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>

#include "cdc/record/slot_record.h"

// A slot's catalog version is a text that changes whenever a catalog row that decides what the slot carries is
// rewritten; see outbox_relay.table_versions(). It is empty while each table is as it joined, so a tenant that comes or
// goes does not change it. Everything that takes a connection blocks and throws Error.
namespace outbox {

[[nodiscard]] std::string read_catalog_version(PgConnection& sql, const SlotRecord& record);

/// The numbers of the tables that are not as they joined.
[[nodiscard]] std::set<std::int64_t> find_changed_tables(PgConnection& sql, const SlotRecord& record);

/// An SQL condition: a transaction has rewritten one of those rows, and the version does not show that yet. Its commit
/// may be in the stream already, as while it waits for a synchronous standby.
[[nodiscard]] std::string catalog_is_changing_sql(const SlotRecord& record);

/// An SQL condition that reads the catalog only once: the version equals that expression, and is not changing.
[[nodiscard]] std::string catalog_has_version_sql(const SlotRecord& record, std::string_view version);

}  // namespace outbox
