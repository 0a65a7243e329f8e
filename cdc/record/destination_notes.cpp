#include "cdc/record/destination_notes.h"

#include <nlohmann/json.hpp>

#include "cdc/record/schema.h"
#include "cdc/record/slot_record.h"

namespace outbox {
namespace {

template <typename Work>
auto with_own_connection(const PostgresAddress& address, const Work& work) try {
  PgConnection sql{address};
  return work(sql);
} catch (const Error& error) {
  throw Error{Fault::temporary, error.cause(), error.remedy()};
}

DestinationRecord::List read_notes(PgConnection& sql, const std::string& slot, const std::string& subject) {
  if (find_schema(sql) != SchemaState::current) return {};
  const auto row = sql.query(
      "SELECT coalesce((SELECT destination -> $2::text FROM outbox_relay.slots WHERE slot = $1), '[]') AS items",
      {slot, subject});
  return nlohmann::json::parse(row.text("items")).get<DestinationRecord::List>();
}

}  // namespace

DestinationRecord destination_notes(const PostgresAddress& address, const std::string& slot, RecordAccess access) {
  DestinationRecord record{.read = [=](const std::string& subject) {
    return with_own_connection(address, [&](PgConnection& sql) { return read_notes(sql, slot, subject); });
  }};
  if (access == RecordAccess::read) return record;
  record.extend = [=](const std::string& subject, const DestinationRecord::List& items) {
    with_own_connection(address, [&](PgConnection& sql) {
      require_record(sql, slot);
      sql.query("SELECT outbox_relay.note_destination($1, $2, $3)", {slot, subject, nlohmann::json(items).dump()});
    });
  };
  return record;
}

}  // namespace outbox
