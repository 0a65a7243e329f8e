#include "cdc/record/recorded_partitions.h"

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

Partitions read_partitions(PgConnection& sql, const std::string& slot, const std::string& destination) {
  if (!has_schema(sql)) return {};
  const auto row = sql.query(
      "SELECT coalesce((SELECT partitions -> $2::text FROM outbox_relay.slots WHERE slot = $1), '[]') AS names",
      {slot, destination});
  return nlohmann::json::parse(row.text("names")).get<Partitions>();
}

}  // namespace

PartitionRecord recorded_partitions(const PostgresAddress& address, const std::string& slot, RecordAccess access) {
  PartitionRecord record{.read = [=](const std::string& destination) {
    return with_own_connection(address, [&](PgConnection& sql) { return read_partitions(sql, slot, destination); });
  }};
  if (access == RecordAccess::read) return record;
  record.write = [=](const std::string& destination, const Partitions& partitions) {
    with_own_connection(address, [&](PgConnection& sql) {
      require_record(sql, slot);
      sql.query("SELECT outbox_relay.note_partitions($1, $2, $3)",
                {slot, destination, nlohmann::json(partitions).dump()});
    });
  };
  return record;
}

}  // namespace outbox
