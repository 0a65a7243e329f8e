#pragma once

#include <optional>
#include <string>

#include "cdc/slot/bookkeeping.h"

// A break in the capture raises no error in PostgreSQL: the stream is merely empty while the slot moves on. So the
// relay compares the capture with what it was.
namespace outbox {

/// The error for events that may have been missed, with the steps to recover.
[[nodiscard]] Error gap_error(const std::string& cause);

/// A whole `backfill` command, and how to narrow it. `flags` start with a space.
[[nodiscard]] std::string suggest_backfill(const std::string& flags = "");

/// How the capture differs from what it was; nothing if it does not.
[[nodiscard]] std::optional<std::string> break_in(PgConnection& sql, const CaptureIdentity& expected);

/// The same, but a break that was written down counts even if it has been mended since.
[[nodiscard]] std::optional<std::string> break_in(PgConnection& sql, const SlotRecord& record);

/// Names a column that messages are built from, and that the table still has but the stream no longer carries.
[[nodiscard]] std::optional<std::string> lost_column(PgConnection& sql, const Capture& expected);

struct LostColumn : WithheldColumn {
  const CapturedTable* owner;
};

/// The same as a fact: a column that messages use, and whose values do not reach the stream.
[[nodiscard]] std::optional<LostColumn> find_lost_column(PgConnection& sql, const Capture& capture);

}  // namespace outbox
