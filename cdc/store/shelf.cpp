#include "cdc/store/shelf.h"

#include <fmt/core.h>

#include "base/suggestion.h"
#include "base/text.h"
#include "cdc/slot/bookkeeping.h"
#include "cdc/store/parked_row.h"

namespace outbox {
namespace {

std::string_view order_of(Shelf shelf) { return shelf == Shelf::parked ? "commit_lsn, ordinal, entry" : "entry"; }

/// jsonb_each_text lets a correction give a JSON value, such as the headers, without quoting it as a string.
std::string_view fields_of(Shelf shelf) {
  return shelf == Shelf::parked ? "(SELECT jsonb_object_agg(key, value) FROM jsonb_each_text(fields)) AS fields"
                                : "fields";
}

bool shelf_exists(PgConnection& sql, Shelf shelf) {
  return sql.holds(fmt::format("EXISTS (SELECT FROM pg_tables WHERE schemaname = 'outbox_relay' AND tablename = '{}')",
                               name_of(shelf)));
}

/// A mistyped id must not pass for a retry or a discard that was done.
void require_ids(PgConnection& sql, const ShelfSelection& selection) {
  if (selection.ids.empty()) return;
  const auto name = name_of(selection.shelf);
  const auto missing = sql.query(fmt::format("SELECT unnest($2::text[]) AS id EXCEPT SELECT message_id FROM "
                                             "outbox_relay.{} WHERE slot = $1 AND message_id = ANY ($2)",
                                             name),
                                 {selection.slot, array_literal(selection.ids)});
  if (missing.empty()) return;
  throw Error{Fault::config,
              fmt::format("no message {} is {} for slot {}", cite(missing.text("id")), name, selection.slot),
              suggest_listing(selection.shelf) + " shows those that are"};
}

}  // namespace

void require_shelf(PgConnection& sql, Shelf shelf, const std::string& slot) {
  const bool parked = shelf == Shelf::parked;
  if (!bookkeeping_is_whole(sql) || !shelf_exists(sql, shelf) || !find_record(sql, slot)) {
    throw Error{Fault::config, fmt::format("slot {} has no table for {} events", slot, name_of(shelf)),
                "run " + suggest("init --only postgres")};
  }
  const std::string tables = parked ? "outbox_relay.parked, outbox_relay.park_requests" : "outbox_relay.deferred";
  const auto access = sql.query(
      "SELECT bool_and(has_table_privilege(name, privilege)) AS granted, current_user"
      "  FROM unnest($1::text[]) name, unnest($2::text[]) privilege",
      {"{" + tables + "}", parked ? "{SELECT, INSERT, DELETE}" : "{SELECT, INSERT, UPDATE, DELETE}"});
  if (access.flag("granted")) return;
  throw Error{
      Fault::config, fmt::format("this role may not write the table of {} events", name_of(shelf)),
      fmt::format("GRANT SELECT, INSERT, UPDATE, DELETE ON {} TO {}", tables, show_name(access.text("current_user")))};
}

std::optional<std::int64_t> count_entries(PgConnection& sql, Shelf shelf, const std::string& slot) {
  if (!has_bookkeeping(sql, name_of(shelf)))
    return shelf_exists(sql, shelf) ? std::nullopt : std::optional<std::int64_t>{0};
  return sql.query(fmt::format("SELECT count(*) FROM outbox_relay.{} WHERE slot = $1", name_of(shelf)), {slot})
      .number("count");
}

std::string suggest_listing(Shelf shelf) {
  return suggest(shelf == Shelf::parked ? "parked list" : "parked list --deferred");
}

void for_each_entry(PgConnection& sql, const ShelfSelection& selection,
                    const std::function<void(const ShelfEntry&)>& each) {
  require_ids(sql, selection);
  const auto shelf = selection.shelf;
  const auto query = fmt::format(
      "SELECT entry, message_id, reason, {0}_at AS set_aside_at, commit_lsn{1} FROM outbox_relay.{0} WHERE slot = "
      "{2}{3} ORDER BY {4}",
      name_of(shelf),
      selection.matches ? fmt::format(", commit_time, ordinal, from_table, kinds, {}", fields_of(shelf)) : "",
      quote_text(selection.slot),
      selection.ids.empty() ? "" : " AND message_id = ANY (" + quote_text(array_literal(selection.ids)) + ")",
      order_of(shelf));
  sql.for_each_row(query, [&](const Result& row) {
    std::vector<std::size_t> references;
    if (selection.matches && !selection.matches(shelved_event(shelf, row, 0, references))) return;
    each({row.number("entry"), row.text("message_id"), row.text("reason"),
          parse_time(row.text("set_aside_at")).value_or(ParsedTime{}).time, row.lsn("commit_lsn")});
  });
}

std::string select_events_sql(Shelf shelf, std::string_view condition) {
  return fmt::format(
      "SELECT entry, commit_lsn, commit_time, ordinal, from_table, kinds, {} FROM outbox_relay.{} WHERE {} ORDER BY {}",
      fields_of(shelf), name_of(shelf), condition, order_of(shelf));
}

Event shelved_event(Shelf shelf, const Result& result, int row, std::vector<std::size_t>& references) {
  Event event{.ordinal = static_cast<std::uint64_t>(result.number("ordinal", row)),
              .shelved = Shelved{shelf, result.number("entry", row)},
              .from_table = result.flag("from_table", row)};
  if (const auto time = parse_time(result.text("commit_time", row)))
    event.transaction = {result.lsn("commit_lsn", row), time->time};
  try {
    from_parked_row({result.text("fields", row), result.text("kinds", row)}, event, references);
  } catch (const Error& error) {
    throw Error{error.fault(), fmt::format("{} entry {}: {}", name_of(shelf), event.shelved->entry, error.cause()),
                error.remedy()};
  }
  // Thousands may be in memory at once, and most have the same columns.
  static thread_local std::shared_ptr<const Layout> last_layout;
  if (!last_layout || *last_layout != *event.row.layout) last_layout = event.row.layout;
  event.row.layout = last_layout;
  return event;
}

}  // namespace outbox
