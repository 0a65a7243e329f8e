#pragma once

#include <string>
#include <string_view>

#include "base/origin.h"
#include "cdc/pg/connection.h"

// What only a replication connection can tell of a server's past. Both questions block.
namespace outbox {

[[nodiscard]] TimelineEnds earlier_timelines(PgConnection& replication, std::int64_t current);

/// All but where to resume, and the server's starts.
[[nodiscard]] Origin identify_origin(PgConnection& replication, const std::string& slot);

/// Reads the text of a timeline's history file.
[[nodiscard]] TimelineEnds parse_timeline_history(std::string_view history);

}  // namespace outbox
