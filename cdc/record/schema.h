#pragma once

#include <string>

#include "cdc/pg/connection.h"

// The schema outbox_relay, which the numbered folders of schemas/ define. All other code assumes the newest version.
namespace outbox {

enum class SchemaState {
  absent,
  outdated,  ///< Of an earlier version, or incomplete, as after a dump without data. `init` mends both.
  current,
};

/// Blocks. Throws Error if the schema is of a later version, or this role may not use it.
[[nodiscard]] SchemaState find_schema(PgConnection& sql);

/// The same, but throws for one that is outdated too. False if there is none.
[[nodiscard]] bool has_schema(PgConnection& sql);

/// Drops what is ours, and the schema itself if that leaves it empty. Blocks; throws Error.
void drop_schema(PgConnection& sql);

/// An SQL condition: all of its tables exist.
[[nodiscard]] std::string schema_is_whole_sql();

}  // namespace outbox
