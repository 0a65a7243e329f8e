#pragma once

#include <optional>
#include <string>

#include "base/timestamp.h"
#include "cdc/pg/connection.h"

// A slot's part of outbox_relay.time_marks. Everything here blocks and throws Error.
namespace outbox {

/// All that commits before `lsn` had done so by `time`.
struct TimeMark {
  Lsn lsn;
  Timestamp time;
};

/// Gives a position that lies beyond every transaction which was committed before the call, asynchronous commits too,
/// and that a stream is sure to reach. A slot without a record gets no mark.
Lsn mark_time(PgConnection& sql, const std::string& slot);

/// The same, unless no event and little WAL have come since the last mark.
void mark_time_unless_idle(PgConnection& sql, const std::string& slot);

[[nodiscard]] std::optional<TimeMark> first_mark_from(PgConnection& sql, const std::string& slot, Lsn position);
[[nodiscard]] std::optional<TimeMark> first_mark_after(PgConnection& sql, const std::string& slot, Timestamp time);
[[nodiscard]] std::optional<TimeMark> last_mark_before(PgConnection& sql, const std::string& slot, Timestamp time);

}  // namespace outbox
