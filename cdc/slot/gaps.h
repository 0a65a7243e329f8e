#pragma once

#include <optional>
#include <string>

#include "cdc/slot/capture.h"

// PostgreSQL raises no error when rows bypass a slot: the stream is merely empty while the slot moves on. So the relay
// compares the catalog with the slot's record. Everything that takes a connection blocks and throws Error.
namespace outbox {

/// The error for events that may have been missed, which points to the runbooks.
[[nodiscard]] Error gap_error(const std::string& cause);

/// A whole `backfill` command, for all rows unless there is a condition. `flags` start with a space.
[[nodiscard]] std::string suggest_backfill(const std::string& flags = "", const std::string& condition = "");

/// The cause of the gap when a slot's record has been dropped.
[[nodiscard]] std::string describe_lost_record(const std::string& slot);

/// What is no longer as the record says, if anything.
[[nodiscard]] std::optional<std::string> find_gap(PgConnection& sql, const SlotRecord& record);

/// Names a column that messages are built from, and that the table still has but the stream no longer carries.
[[nodiscard]] std::optional<std::string> lost_column(PgConnection& sql, const Capture& expected);

struct LostColumn : WithheldColumn {
  const CapturedTable* owner;
};

/// The same as a fact: a column that messages use, and whose values do not reach the stream.
[[nodiscard]] std::optional<LostColumn> find_lost_column(PgConnection& sql, const Capture& capture);

}  // namespace outbox
