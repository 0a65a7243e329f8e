#include "cdc/store/park_requests.h"

#include <thread>

#include "base/text.h"
#include "telemetry/log.h"

namespace outbox {

// The request expires, so that one left by a killed command cannot park a later hold of the same message.
void request_parking(PgConnection& sql, const std::string& slot, const std::string& message_id, Duration patience) {
  const PgConnection::Parameters key{slot, log::printable(message_id)};
  sql.query("DELETE FROM outbox_relay.park_requests WHERE slot = $1 AND (message_id = $2 OR expires_at < now())", key);
  sql.query(
      fmt::format(
          "INSERT INTO outbox_relay.park_requests VALUES ($1, $2, now() + interval '{} ms') ON CONFLICT DO NOTHING",
          patience.count()),
      key);
  while (is_parking_requested(sql, slot, message_id)) std::this_thread::sleep_for(50ms);
  // This waits for a relay that is in the middle of answering the request.
  sql.query("DELETE FROM outbox_relay.park_requests WHERE slot = $1 AND message_id = $2 AND expires_at <= now()", key);
  if (!sql.query("SELECT FROM outbox_relay.parked WHERE slot = $1 AND message_id = $2", key).empty()) return;
  throw Error{
      Fault::temporary,
      fmt::format("no relay on slot {} parked message {} within {}", slot, cite(message_id), describe(patience)),
      "check in its log that it is holding that id"};
}

bool is_parking_requested(PgConnection& sql, const std::string& slot, const std::string& message_id) {
  return !sql.query("SELECT FROM outbox_relay.park_requests WHERE slot = $1 AND message_id = $2 AND expires_at > now()",
                    {slot, log::printable(message_id)})
              .empty();
}

}  // namespace outbox
