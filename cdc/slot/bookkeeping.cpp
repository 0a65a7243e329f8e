#include "cdc/slot/bookkeeping.h"

#include <fmt/core.h>

#include "base/text.h"
#include "cdc/slot/roster.h"

namespace outbox {
namespace {

/// Stored as a break, followed by the number, so that release 0.1.0 keeps off the slot too.
constexpr std::string_view kPrepared = "the slot was prepared for a major upgrade, with a row count of ";
/// See schemas/deferred_functions.sql.
constexpr std::string_view kHasDeferred = "the slot has deferred events";

}  // namespace

bool bookkeeping_is_whole(PgConnection& sql) { return sql.holds(kBookkeepingIsWhole); }

// Asked in the catalog, because a failed statement would drop a temporary slot on the same connection.
bool has_bookkeeping(PgConnection& sql, const std::string& table) {
  return !sql.query(R"(
    SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
     WHERE nspname = 'outbox_relay' AND relname = $1
       AND has_schema_privilege(n.oid, 'USAGE') AND has_table_privilege(c.oid, 'SELECT'))",
                    {table})
              .empty();
}

std::optional<SlotRecord> find_record(PgConnection& sql, const std::string& slot) {
  constexpr int kSchemaVersion = 1;
  if (!has_bookkeeping(sql)) return std::nullopt;
  const auto version = sql.query("SELECT max(version) FROM outbox_relay.schema_version").number("max");
  // A later release may rely on something that this one would not keep up.
  if (version > kSchemaVersion) {
    throw Error{
        Fault::config,
        fmt::format("schema outbox_relay has version {}, and this relay knows only {}", version, kSchemaVersion),
        "upgrade outbox-relay"};
  }
  const auto row = sql.query("SELECT * FROM outbox_relay.slots WHERE slot = $1", {slot});
  if (row.empty()) return std::nullopt;
  const auto noticed = row.text("noticed_break");
  SlotRecord record{
      {row.text("table_name"), static_cast<Oid>(row.number("table_oid")), row.text("publication"),
       static_cast<Oid>(row.number("membership_oid")), row.text("name_stamp"), row.text("message_prefix"), slot},
      row.lsn("complete_from")};
  record.has_deferred_events = noticed.starts_with(kHasDeferred);
  if (!record.has_deferred_events) record.noticed_break = noticed;
  if (noticed.starts_with(kPrepared))
    record.rows_when_prepared = parse_integer<std::int64_t>(noticed.substr(kPrepared.size()));
  return record;
}

std::string flags_for_slot(PgConnection& sql, const std::string& slot) {
  std::string flags = " --slot " + slot;
  const auto record = find_record(sql, slot);
  if (!record) return flags;
  const auto& capture = record->capture;
  if (capture.has_several_tables()) {
    for (const auto& pattern : patterns_of(sql, slot)) flags += " --table " + shell_word(pattern);
  } else if (capture.table_name != "public.outbox") {
    flags += " --table " + shell_word(capture.table_name);
  }
  if (!capture.publication.empty() && capture.publication != slot)
    flags += " --publication " + shell_word(capture.publication);
  if (!capture.message_prefix.empty()) flags += " --message-prefix " + shell_word(capture.message_prefix);
  return flags;
}

void note_break(PgConnection& sql, const std::string& slot, const std::string& cause) {
  if (!has_bookkeeping(sql) ||
      !sql.query("SELECT has_column_privilege('outbox_relay.slots', 'noticed_break', 'UPDATE') AS may").flag("may")) {
    return;
  }
  // The first break is kept, since it has the earliest position.
  sql.query(
      "UPDATE outbox_relay.slots SET noticed_break = $2 WHERE slot = $1"
      " AND (noticed_break = '' OR starts_with(noticed_break, $3) OR starts_with(noticed_break, $4))",
      {slot, cause, std::string{kPrepared}, std::string{kHasDeferred}});
}

void note_preparation(PgConnection& sql, const std::string& slot, std::optional<std::int64_t> rows) {
  sql.query("UPDATE outbox_relay.slots SET noticed_break = $2 WHERE slot = $1",
            {slot, rows ? fmt::format("{}{}", kPrepared, *rows) : ""});
}

}  // namespace outbox
