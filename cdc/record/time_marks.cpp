#include "cdc/record/time_marks.h"

#include <fmt/core.h>

#include "cdc/record/schema.h"

namespace outbox {
namespace {

std::optional<TimeMark> find_mark(PgConnection& sql, const std::string& slot, std::string_view condition,
                                  const std::string& value, std::string_view direction) {
  if (!has_schema(sql)) return std::nullopt;
  const auto row = sql.query(fmt::format("SELECT lsn, marked_at FROM outbox_relay.time_marks WHERE slot = $1 AND {} "
                                         "AND origin = (SELECT outbox_relay.origin()) ORDER BY marked_at {} LIMIT 1",
                                         condition, direction),
                             {slot, value});
  if (row.empty()) return std::nullopt;
  return TimeMark{row.lsn("lsn"), parse_time(row.text("marked_at")).value().time};
}

}  // namespace

// A transaction that has only an id is flushed too, but a moment later.
Lsn mark_time(PgConnection& sql, const std::string& slot) {
  if (has_schema(sql)) return sql.query("SELECT outbox_relay.mark_time($1) AS lsn", {slot}).lsn("lsn");
  return sql.query("SELECT pg_current_wal_insert_lsn() AS lsn, pg_current_xact_id()").lsn("lsn");
}

void mark_time_unless_idle(PgConnection& sql, const std::string& slot) {
  sql.query(R"(
    SELECT outbox_relay.mark_time($1) WHERE NOT EXISTS (
      SELECT FROM outbox_relay.positions p, (SELECT * FROM outbox_relay.time_marks WHERE slot = $1 ORDER BY marked_at DESC LIMIT 1) last
       WHERE p.slot = $1 AND last.origin = p.origin AND lsn::pg_lsn > coalesce(commit_lsn, '0/0')::pg_lsn
         AND pg_current_wal_lsn() - lsn::pg_lsn < 262144))",
            {slot});
}

std::optional<TimeMark> first_mark_from(PgConnection& sql, const std::string& slot, Lsn position) {
  return find_mark(sql, slot, "lsn::pg_lsn >= $2", position.str(), "ASC");
}

std::optional<TimeMark> first_mark_after(PgConnection& sql, const std::string& slot, Timestamp time) {
  return find_mark(sql, slot, "marked_at > $2", format_time(time), "ASC");
}

std::optional<TimeMark> last_mark_before(PgConnection& sql, const std::string& slot, Timestamp time) {
  return find_mark(sql, slot, "marked_at < $2", format_time(time), "DESC");
}

}  // namespace outbox
