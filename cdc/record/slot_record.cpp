#include "cdc/record/slot_record.h"

#include <fmt/core.h>

#include "base/suggestion.h"
#include "base/text.h"
#include "cdc/record/roster.h"
#include "cdc/record/schema.h"

namespace outbox {

std::optional<SlotRecord> find_record(PgConnection& sql, const std::string& slot) {
  if (!has_schema(sql)) return std::nullopt;
  const auto row = sql.query(
      "SELECT s.*, p.slot IS NULL AS lacks_position FROM outbox_relay.slots s "
      "LEFT JOIN outbox_relay.positions p USING (slot) WHERE slot = $1",
      {slot});
  if (row.empty()) return std::nullopt;
  return SlotRecord{
      slot,
      row.text("publication"),
      row.text("message_prefix"),
      row.flag("names_tables"),
      row.lsn("complete_from"),
      row.flag("lacks_position") ? fmt::format("the position of slot {} was deleted", slot) : row.text("noticed_break"),
      parse_integer<std::int64_t>(row.text("rows_before_upgrade")),
      row.text("source_id"),
      row.lsn("accounted_from")};
}

std::optional<Error> point_to_other_slots(PgConnection& sql, const std::string& slot, Fault fault) {
  if (!has_schema(sql)) return std::nullopt;
  const auto others = sql.query(R"(
    SELECT count(*), array_to_string((array_agg(slot ORDER BY slot))[:5], ', ') AS names FROM outbox_relay.slots
     WHERE NOT EXISTS (SELECT FROM pg_replication_slots WHERE slot_name = $1 AND database = current_database())
       AND NOT EXISTS (SELECT FROM outbox_relay.slots WHERE slot = $1))",
                                {slot});
  const auto count = others.number("count");
  if (count == 0) return std::nullopt;
  return Error{fault,
               fmt::format("this database has no slot {}, but it has relay slot{} {}{}", slot, count > 1 ? "s" : "",
                           others.text("names"), count > 5 ? fmt::format(" and {} more", count - 5) : ""),
               fmt::format("give --slot {}", count > 1 ? "with one of those" : others.text("names"))};
}

SlotRecord require_record(PgConnection& sql, const std::string& slot) {
  if (auto record = find_record(sql, slot)) return *record;
  if (const auto hint = point_to_other_slots(sql, slot, Fault::config)) throw Error{*hint};
  throw Error{Fault::config, fmt::format("slot {} has no record", slot),
              "check --slot, or first run " + suggest("init --only postgres")};
}

std::string flags_for_slot(PgConnection& sql, const std::string& slot) {
  std::string flags = " --slot " + slot;
  const auto record = find_record(sql, slot);
  if (!record) return flags;
  const auto patterns = patterns_of(sql, slot);
  const bool is_default = patterns.size() == 1 && patterns.front() == "public.outbox";
  if (patterns.empty() && !record->names_tables) flags += " --table ''";
  for (const auto& pattern : patterns) flags += is_default ? "" : " --table " + shell_word(pattern);
  if (!record->publication.empty() && record->publication != slot)
    flags += " --publication " + shell_word(record->publication);
  if (!record->message_prefix.empty()) flags += " --message-prefix " + shell_word(record->message_prefix);
  return flags;
}

std::vector<Timestamp> note_server_start(PgConnection& sql, const std::string& slot) {
  const auto rows = sql.query("SELECT outbox_relay.note_server_start($1) AS start", {slot});
  std::vector<Timestamp> starts;
  starts.reserve(static_cast<std::size_t>(rows.size()));
  for (int row = 0; row < rows.size(); ++row) starts.emplace_back(std::chrono::microseconds{rows.number("start", row)});
  return starts;
}

void note_gap(PgConnection& sql, const std::string& slot, const std::string& cause) {
  sql.query("SELECT outbox_relay.note_gap($1, $2)", {slot, cause});
}

void note_upgrade(PgConnection& sql, const std::string& slot, std::optional<std::int64_t> rows) {
  sql.query("SELECT outbox_relay.note_upgrade($1, nullif($2, '')::bigint)", {slot, rows ? std::to_string(*rows) : ""});
}

}  // namespace outbox
