#include "cdc/catalog/timelines.h"

#include <fmt/core.h>

#include "base/text.h"

namespace outbox {

// pg_resetwal can leave a server on a later timeline that has no history file.
TimelineEnds earlier_timelines(PgConnection& replication, std::int64_t current) try {
  if (current == 1) return {};
  return parse_timeline_history(replication.query(fmt::format("TIMELINE_HISTORY {}", current)).text("content"));
} catch (const Error& error) {
  if (error.sqlstate() != "58P01") throw;  // undefined_file
  return {};
}

Origin identify_origin(PgConnection& replication, const std::string& slot) {
  const auto system = replication.query("IDENTIFY_SYSTEM");
  const auto timeline = system.number("timeline");
  return {fmt::format("{}/{}", system.text("systemid"), slot), timeline, earlier_timelines(replication, timeline)};
}

// Each line is a timeline, the LSN at which it was left, and a reason, with tabs between them.
TimelineEnds parse_timeline_history(std::string_view history) {
  TimelineEnds ends;
  for (const auto line : split(history, '\n')) {
    const auto fields = split(trim(line), '\t');
    if (fields.size() < 2) continue;
    const auto timeline = parse_integer<std::int64_t>(fields[0]);
    if (const auto end = Lsn::parse(fields[1]); timeline && end) ends.emplace(*timeline, *end);
  }
  return ends;
}

}  // namespace outbox
