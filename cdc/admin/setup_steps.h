#pragma once

#include <string>

#include "cdc/admin/init.h"

// The statements that `init` runs or prints.
namespace outbox {

/// The comment on a publication that is ours to drop.
inline constexpr std::string_view kMadeByInit = "made by outbox-relay init";

[[nodiscard]] std::string create_bookkeeping_sql();
/// With its schema, which must be given.
[[nodiscard]] std::string create_table_sql(const TableName& table);
[[nodiscard]] std::string create_publication_sql(const std::string& publication, const std::optional<TableName>& table);

/// A script that does what `init` would, grants included, and is safe to repeat. Needs no server.
[[nodiscard]] std::string setup_script(const DatabaseConfig& config, const SetupOptions& options);

}  // namespace outbox
