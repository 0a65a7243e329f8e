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

/// SQL conditions that together say that the schema is whole. The second can be tested only if the first holds.
[[nodiscard]] std::string has_relations_sql();
inline constexpr std::string_view kHasFunctionsSql =
    "outbox_relay.own_functions() <@ ARRAY(SELECT proname FROM pg_proc WHERE proname = ANY "
    "(outbox_relay.own_functions()) "
    "AND pronamespace = 'outbox_relay'::regnamespace)";

}  // namespace outbox
