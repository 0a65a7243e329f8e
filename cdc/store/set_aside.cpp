#include "cdc/store/set_aside.h"

#include <fmt/core.h>

#include "base/suggestion.h"
#include "base/text.h"
#include "cdc/catalog/server_advice.h"
#include "cdc/record/schema.h"
#include "cdc/record/slot_record.h"
#include "cdc/store/parked_row.h"

namespace outbox {
namespace {

std::string_view order_of(SetAsideKind kind) {
  return kind == SetAsideKind::parked ? "commit_lsn::pg_lsn, ordinal, entry" : "entry";
}

/// jsonb_each_text lets a correction give a JSON value, such as the headers, without quoting it as a string.
std::string_view fields_of(SetAsideKind kind) {
  return kind == SetAsideKind::parked ? "(SELECT jsonb_object_agg(key, value) FROM jsonb_each_text(fields)) AS fields"
                                      : "fields";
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

std::int64_t count_entries(PgConnection& sql, SetAsideKind kind, const std::string& slot) {
  if (!has_schema(sql)) return 0;
  return sql.query("SELECT outbox_relay.count_set_aside($1, $2) AS count", {slot, name_of(kind)}).number("count");
}

std::string suggest_listing(SetAsideKind kind) {
  return suggest(kind == SetAsideKind::parked ? "parked list" : "parked list --deferred");
}

void for_each_entry(PgConnection& sql, const EntrySelection& selection,
                    const std::function<void(const SetAsideEntry&)>& each) {
  require_ids(sql, selection);
  const auto kind = selection.kind;
  const auto query = fmt::format(
      "SELECT entry, message_id, reason, {0}_at AS set_aside_at, commit_lsn{1} FROM outbox_relay.{0} WHERE slot = "
      "{2}{3} ORDER BY {4}",
      name_of(kind),
      selection.matches ? fmt::format(", commit_time, ordinal, from_table, kinds, {}", fields_of(kind)) : "",
      quote_text(selection.slot),
      selection.ids.empty() ? "" : " AND message_id = ANY (" + quote_text(array_literal(selection.ids)) + ")",
      order_of(kind));
  sql.for_each_row(query, [&](const Result& row) {
    std::vector<std::size_t> references;
    if (selection.matches && !selection.matches(set_aside_event(kind, row, 0, references))) return;
    each({row.number("entry"), row.text("message_id"), row.text("reason"),
          parse_time(row.text("set_aside_at")).value_or(ParsedTime{}).time, row.lsn("commit_lsn")});
  });
}

std::string select_events_sql(SetAsideKind kind, std::string_view condition) {
  return fmt::format(
      "SELECT entry, commit_lsn, commit_time, ordinal, from_table, kinds, {} FROM outbox_relay.{} WHERE {} ORDER BY {}",
      fields_of(kind), name_of(kind), condition, order_of(kind));
}

Event set_aside_event(SetAsideKind kind, const Result& result, int row, std::vector<std::size_t>& references) {
  Event event{.ordinal = static_cast<std::uint64_t>(result.number("ordinal", row)),
              .set_aside = SetAsideRef{kind, result.number("entry", row)},
              .from_table = result.flag("from_table", row)};
  if (const auto time = parse_time(result.text("commit_time", row)))
    event.transaction = {result.lsn("commit_lsn", row), time->time};
  try {
    from_parked_row({result.text("fields", row), result.text("kinds", row)}, event, references);
  } catch (const Error& error) {
    throw Error{error.fault(), fmt::format("{} entry {}: {}", name_of(kind), event.set_aside->entry, error.cause()),
                error.remedy()};
  }
  // Thousands may be in memory at once, and most have the same columns.
  static thread_local std::shared_ptr<const Layout> last_layout;
  if (!last_layout || *last_layout != *event.row.layout) last_layout = event.row.layout;
  event.row.layout = last_layout;
  return event;
}

}  // namespace outbox
