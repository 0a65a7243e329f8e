#include "cdc/store/set_aside.h"

#include <fmt/core.h>

#include "base/suggestion.h"
#include "base/text.h"
#include "cdc/catalog/server_advice.h"
#include "cdc/record/schema.h"
#include "cdc/record/slot_record.h"

namespace outbox {
namespace {

std::optional<Timestamp> time_in(const Result& result, const char* column) {
  const auto parsed = parse_time(result.text(column));
  return parsed ? std::optional{parsed->time} : std::nullopt;
}

/// A mistyped id must not pass for a retry or a discard that was done.
void require_ids(PgConnection& sql, const EntrySelection& selection) {
  if (selection.ids.empty()) return;
  const auto name = name_of(selection.kind);
  const auto missing = sql.query(fmt::format("SELECT unnest($2::text[]) AS id EXCEPT SELECT message_id FROM "
                                             "outbox_relay.{} WHERE slot = $1 AND message_id = ANY ($2)",
                                             name),
                                 {selection.slot, array_literal(selection.ids)});
  if (missing.empty()) return;
  throw Error{Fault::config,
              fmt::format("no message {} is {} for slot {}", cite(missing.text("id")), name, selection.slot),
              suggest_listing(selection.kind) + " shows those that are"};
}

}  // namespace

void require_access_to_entries(PgConnection& sql, const std::string& slot) {
  require_record(sql, slot);
  try {
    sql.query("SELECT outbox_relay.require_relay()");
  } catch (const Error& error) {
    if (error.sqlstate() != "42501") throw;
    throw Error{Fault::config, "this role may not work on parked or deferred events",
                "log in as the relay does, or " + how_to_allow_replication(sql)};
  }
}

Census read_census(PgConnection& sql, const std::string& slot) {
  const auto row = sql.query("SELECT * FROM outbox_relay.census($1)", {slot});
  return {.parked = row.number("parked"),
          .deferred = row.number("deferred"),
          .scheduled = row.number("scheduled"),
          .bytes = row.number("bytes"),
          .oldest_deferred = time_in(row, "oldest_deferred"),
          .waiting = row.number("waiting"),
          .waiting_keys = row.number("waiting_keys"),
          .waiting_since = time_in(row, "waiting_since"),
          .blocking_entry = row.number("blocking_entry"),
          .last_parked_entry = row.number("last_parked_entry")};
}

SetAsideReport report_set_aside(PgConnection& sql, const std::string& slot) {
  if (!has_schema(sql)) return {};
  SetAsideReport report{read_census(sql, slot)};
  if (report.blocking_entry == 0) return report;
  try {
    const auto found =
        sql.query(fmt::format("SELECT message_id, {} FROM outbox_relay.set_aside WHERE entry = $1", kRefColumns),
                  {std::to_string(report.blocking_entry)});
    if (found.empty()) return report;
    report.blocking_id = found.text("message_id");
    report.blocking_kind = ref_in(found).placement.kind;
  } catch (const Error& error) {
    if (error.sqlstate() != "42501") throw;
  }
  return report;
}

std::int64_t SetAsideReport::count(SetAsideKind kind) const {
  if (kind == SetAsideKind::scheduled) return scheduled;
  return kind == SetAsideKind::parked ? parked : deferred;
}

std::string SetAsideReport::describe_waiting() const {
  return fmt::format("{} events of {} keys wait behind an earlier one, the longest since {} behind {}", waiting,
                     waiting_keys, format_time(waiting_since.value_or(Timestamp{})),
                     blocking_id.empty()
                         ? fmt::format("entry {}", blocking_entry)
                         : fmt::format("{} message {}", name_of(blocking_kind), shell_word(blocking_id)));
}

std::string suggest_listing(SetAsideKind kind) {
  if (kind == SetAsideKind::scheduled) return "the view outbox_relay.scheduled";
  return suggest(kind == SetAsideKind::parked ? "parked list" : "parked list --deferred");
}

// A replay can park an old event late.
std::string select_entries_sql(SetAsideKind kind, std::string_view condition, std::string_view columns) {
  return fmt::format("SELECT {} FROM outbox_relay.set_aside e WHERE kind = '{}' AND {} ORDER BY {}", columns,
                     name_of(kind), condition,
                     kind == SetAsideKind::parked ? "commit_lsn::pg_lsn, ordinal, entry" : "entry");
}

void for_each_entry(PgConnection& sql, const EntrySelection& selection,
                    const std::function<void(const SetAsideEntry&)>& each) {
  require_ids(sql, selection);
  auto condition = "slot = " + quote_text(selection.slot);
  if (!selection.ids.empty()) condition += " AND message_id = ANY (" + quote_text(array_literal(selection.ids)) + ")";
  const auto columns = fmt::format(R"({}, CASE WHEN waits THEN (
      SELECT message_id FROM outbox_relay.set_aside
       WHERE NOT waits AND (ordering_key, entry) < (e.ordering_key, e.entry) AND ordering_key >= e.ordering_key AND slot = e.slot
         AND (NOT unwanted OR route = e.route) ORDER BY ordering_key DESC, entry DESC LIMIT 1) END AS waits_for)",
                                   selection.matches ? "*" : "entry, message_id, reason, set_aside_at, commit_lsn");
  const auto entries = select_entries_sql(selection.kind, condition, columns);
  StoredEventReader reader;
  sql.query("SET enable_seqscan = off");  // for each entry that waits
  sql.for_each_row(
      selection.matches ? StoredEventReader::sql(entries, ", message_id, set_aside_at, waits_for") : entries,
      [&](const Result& row) {
        if (selection.matches) {
          if (const auto event = reader.take(row); !event || !selection.matches(*event)) return;
        }
        each({row.number("entry"), row.text("message_id"), row.text("reason"),
              time_in(row, "set_aside_at").value_or(Timestamp{}), row.lsn("commit_lsn"), row.text("waits_for")});
      });
  sql.query("RESET enable_seqscan");
}

// Only a publish shows whether an unwanted event still is. So a deferred one is not passed by another deferred one,
// which could have gone with it. A parked event of another route does pass, or it might wait for good.
std::vector<std::int64_t> entries_in_turn(PgConnection& sql, const EntrySelection& selection,
                                          std::span<const std::int64_t> chosen) {
  std::vector<std::int64_t> entries;
  sql.for_each_row(fmt::format(R"(
    SELECT entry FROM (
      SELECT entry, chosen, ordering_key IS NULL
             OR bool_and(chosen OR unwanted AND (kind = 'parked' OR {})) OVER (PARTITION BY ordering_key ORDER BY entry)
            AND bool_and(chosen) OVER (PARTITION BY ordering_key, route ORDER BY entry) AS is_in_turn
        FROM (SELECT entry, kind, ordering_key, route, unwanted, entry = ANY ({}::bigint[]) AS chosen
                FROM outbox_relay.set_aside WHERE slot = {} AND kind <> 'scheduled') marked) ranked
     WHERE chosen AND is_in_turn)",
                               selection.kind == SetAsideKind::parked, quote_text(array_literal(chosen)),
                               quote_text(selection.slot)),
                   [&](const Result& row) { entries.push_back(row.number("entry")); });
  return entries;
}

}  // namespace outbox
