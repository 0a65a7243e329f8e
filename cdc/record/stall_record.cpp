#include "cdc/record/stall_record.h"

#include "cdc/record/schema.h"
#include "telemetry/log.h"

namespace outbox {

void record_stall(PgConnection& sql, const std::string& slot, int sender_pid, const Stall& stall) {
  sql.query("SELECT outbox_relay.record_stall($1, $2, $3, $4, now() - $5 * interval '1 ms', $6)",
            {slot, std::to_string(sender_pid), log::printable(stall.cause), log::printable(stall.held_id),
             std::to_string(stall.lasted.count()), stall.only_slows ? "t" : "f"});
}

std::optional<StallReport> find_recorded_stall(PgConnection& sql, const std::string& slot) {
  if (!has_schema(sql)) return std::nullopt;
  const auto row = sql.query("SELECT * FROM outbox_relay.stall_of($1)", {slot});
  if (row.empty()) return std::nullopt;
  return StallReport{{row.text("cause"), row.text("held_id"), row.flag("only_slows")},
                     parse_time(row.text("since")).value_or(ParsedTime{}).time};
}

}  // namespace outbox
