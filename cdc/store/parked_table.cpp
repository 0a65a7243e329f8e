#include "cdc/store/parked_table.h"

#include <algorithm>
#include <set>
#include <thread>

#include "base/text.h"
#include "cdc/slot/bookkeeping.h"
#include "cdc/store/parked_row.h"
#include "telemetry/log.h"

namespace outbox {

void ParkedTable::require_access() const {
  if (!bookkeeping_is_whole(sql_) || !find_record(sql_, slot_)) {
    throw Error{Fault::config, fmt::format("slot {} has no table for parked events", slot_), "run `outbox-relay init`"};
  }
  const auto access = sql_.query(R"(
    SELECT bool_and(has_table_privilege(name, privilege)) AS granted, current_user
      FROM unnest('{outbox_relay.parked, outbox_relay.park_requests}'::text[]) name,
           unnest('{SELECT, INSERT, DELETE}'::text[]) privilege)");
  if (!access.flag("granted")) {
    throw Error{Fault::config, "this role may not write the table of parked events",
                "GRANT SELECT, INSERT, UPDATE, DELETE ON outbox_relay.parked, outbox_relay.park_requests TO " +
                    show_name(access.text("current_user"))};
  }
}

void ParkedTable::park(std::span<const Parking> parkings) const {
  // Once the slot has moved on, this is the event's only copy, so it has to be as safe as the application's commits.
  sql_.query("BEGIN; SET LOCAL synchronous_commit = on");
  for (const auto& [event, message_id, reason] : parkings) {
    // The fingerprint makes a repeated batch harmless. The request goes in the same commit, so `parked add` returns
    // only when the entry is there.
    const auto row = to_parked_row(event.row);
    sql_.query(R"(
      WITH answered AS (DELETE FROM outbox_relay.park_requests WHERE slot = $1 AND message_id = $2)
      INSERT INTO outbox_relay.parked (slot, message_id, reason, fields, kinds, commit_lsn, commit_time, ordinal, from_table, fingerprint)
      VALUES ($1, $2, $3, $4::text::jsonb, $5, nullif($6, '')::pg_lsn, nullif($7, '')::timestamptz, $8::bigint, $9,
              sha256(convert_to(concat_ws(' ', $1, $2, $4), getdatabaseencoding())))
          ON CONFLICT DO NOTHING)",
               {slot_, log::printable(message_id), log::printable(reason), row.fields, row.kinds,
                event.transaction ? event.transaction->commit_lsn.str() : "",
                event.transaction ? format_time(event.transaction->commit_time) : "", std::to_string(event.ordinal),
                event.from_table ? "t" : "f"});
  }
  sql_.query("COMMIT");
}

void ParkedTable::remove(std::span<const std::int64_t> entries) const {
  sql_.query("DELETE FROM outbox_relay.parked WHERE entry = ANY ($1)", {array_literal(entries)});
}

std::int64_t ParkedTable::count() const {
  return sql_.query("SELECT count(*) FROM outbox_relay.parked WHERE slot = $1", {slot_}).number("count");
}

std::vector<ParkedEntry> ParkedTable::list(std::span<const std::string> ids) const {
  const auto rows = sql_.query(R"(
    SELECT entry, message_id, reason, parked_at, commit_lsn FROM outbox_relay.parked
     WHERE slot = $1 AND ($2::text[] = '{}' OR message_id = ANY ($2)) ORDER BY commit_lsn, ordinal, entry)",
                               {slot_, array_literal(ids)});
  std::vector<ParkedEntry> entries;
  std::set<std::string> missing{ids.begin(), ids.end()};
  for (int row = 0; row < rows.size(); ++row) {
    entries.push_back({rows.number("entry", row), rows.text("message_id", row), rows.text("reason", row),
                       parse_time(rows.text("parked_at", row)).value_or(ParsedTime{}).time,
                       rows.lsn("commit_lsn", row)});
    missing.erase(entries.back().message_id);
  }
  // A mistyped id must not pass for a retry or a discard that was done.
  if (!missing.empty()) {
    throw Error{Fault::config, fmt::format("no message {} is parked for slot {}", cite(*missing.begin()), slot_),
                "`outbox-relay parked list` shows those that are"};
  }
  return entries;
}

// The request expires, so that one left by a killed command cannot park a later hold of the same message.
void ParkedTable::request(const std::string& message_id, Duration patience) const {
  const PgConnection::Parameters key{slot_, log::printable(message_id)};
  sql_.query("DELETE FROM outbox_relay.park_requests WHERE slot = $1 AND (message_id = $2 OR expires_at < now())", key);
  sql_.query(
      fmt::format(
          "INSERT INTO outbox_relay.park_requests VALUES ($1, $2, now() + interval '{} ms') ON CONFLICT DO NOTHING",
          patience.count()),
      key);
  while (is_requested(message_id)) std::this_thread::sleep_for(50ms);
  // This waits for a relay that is in the middle of answering the request.
  sql_.query("DELETE FROM outbox_relay.park_requests WHERE slot = $1 AND message_id = $2 AND expires_at <= now()", key);
  if (!sql_.query("SELECT FROM outbox_relay.parked WHERE slot = $1 AND message_id = $2", key).empty()) return;
  throw Error{
      Fault::temporary,
      fmt::format("no relay on slot {} parked message {} within {}", slot_, cite(message_id), describe(patience)),
      "check in its log that it is holding that id, and that its role may write outbox_relay.parked"};
}

// A relay whose role may not read the table still holds messages.
bool ParkedTable::is_requested(const std::string& message_id) const {
  return has_bookkeeping(sql_, "park_requests") &&
         !sql_.query(
                  "SELECT FROM outbox_relay.park_requests WHERE slot = $1 AND message_id = $2 AND expires_at > now()",
                  {slot_, log::printable(message_id)})
              .empty();
}

}  // namespace outbox
