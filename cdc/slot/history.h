#pragma once

#include <optional>
#include <string>

#include "cdc/catalog/slots.h"

// A slot cannot be rewound. History is a second slot that trails the live one; a replay reads a temporary copy of it.
namespace outbox {

/// Empty if the live slot's name leaves no room for the suffix. PostgreSQL would cut the name short without a word.
[[nodiscard]] std::string history_slot_name(const std::string& slot);

/// Nothing also if a slot of that name is not ours: it is physical, of another database, or the live slot of a relay.
[[nodiscard]] std::optional<Slot> find_history(PgConnection& sql, const std::string& slot);

/// Whether a replay of everything from `position` on can be served.
[[nodiscard]] bool history_reaches(PgConnection& sql, const std::string& slot, Lsn position);

/// Throws Error if `slot` would be taken for the history of another, whose relay would then move it.
void require_not_a_history(PgConnection& sql, const std::string& slot);

/// The error for a slot that has no history: either it was never made, or its name has another use.
[[nodiscard]] Error missing_history(PgConnection& sql, const std::string& slot);

/// The SQL function call that makes the history slot of `slot`, at the same position.
[[nodiscard]] std::string copy_as_history_sql(const std::string& slot);

/// For a history slot that was just copied from `live`: gives it what a copy lacks. Throws Error.
void complete_new_history(PgConnection& sql, const Slot& live);

/// Moves the history slot up to `size` behind `live`, or starts an invalidated one afresh. Throws Error.
void keep_history(PgConnection& sql, const Slot& live, Bytes size);

/// Why the server may not keep `size` of history, or not safely; nothing if it will.
[[nodiscard]] std::optional<Error> risk_to_history(PgConnection& sql, Bytes size);

}  // namespace outbox
