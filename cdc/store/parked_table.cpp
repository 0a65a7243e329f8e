#include "cdc/store/parked_table.h"

#include <thread>

#include "base/text.h"
#include "cdc/store/set_aside_columns.h"
#include "telemetry/log.h"

namespace outbox {

void ParkedTable::park(std::span<const Parking> parkings) const {
  // Once the slot has moved on, this is the event's only copy, so it has to be as safe as the application's commits.
  sql_.begin_locking("SET LOCAL synchronous_commit = on");
  in_small_stretches(parkings, [&](std::span<const Parking> stretch) {
    SetAsideColumns columns;
    for (const auto& [event, message_id, reason] : stretch) columns.add(event, message_id, reason);
    // The fingerprint makes a repeated batch harmless. The request goes in the same commit, so `parked add` returns
    // only when the entry is there.
    sql_.query(fmt::format(R"(
      WITH answered AS (DELETE FROM outbox_relay.park_requests WHERE slot = $1 AND message_id = ANY ($2::text[]))
      INSERT INTO outbox_relay.parked (slot, {1}, fingerprint)
      SELECT $1, message_id, reason, fields::jsonb, kinds::jsonb, nullif(commit_lsn, ''), nullif(commit_time, '')::timestamptz,
             ordinal, from_table, sha256(convert_to(concat_ws(' ', $1, message_id, fields), getdatabaseencoding()))
        FROM unnest({0}) given ({1})
          ON CONFLICT DO NOTHING)",
                           SetAsideColumns::kArrays, SetAsideColumns::kNames),
               columns.parameters(slot_));
  });
  sql_.query("COMMIT");
}

void ParkedTable::remove(std::span<const std::int64_t> entries) const {
  sql_.query("DELETE FROM outbox_relay.parked WHERE entry = ANY ($1)", {array_literal(entries)});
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
      "check in its log that it is holding that id"};
}

bool ParkedTable::is_requested(const std::string& message_id) const {
  return !sql_.query(
                  "SELECT FROM outbox_relay.park_requests WHERE slot = $1 AND message_id = $2 AND expires_at > now()",
                  {slot_, log::printable(message_id)})
              .empty();
}

}  // namespace outbox
