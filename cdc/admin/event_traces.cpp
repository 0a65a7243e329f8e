#include "cdc/admin/event_traces.h"

#include <fmt/core.h>

#include "base/text.h"
#include "cdc/source/table_rows.h"
#include "cdc/store/stored_row.h"

namespace outbox {
namespace {

/// With the column's own type its index can serve. A value that is not of that type is in no row.
std::vector<std::string> possible_values(PgConnection& sql, const CapturedTable& table, const std::string& column,
                                         std::span<const std::string> values) {
  std::vector<std::string> literals;
  for (const auto& value : values) {
    try {
      sql.query(fmt::format("SELECT FROM {} WHERE {} = {} LIMIT 0", table.table.name.sql(), quote_name(column),
                            quote_text(value)));
      literals.push_back(quote_text(value));
    } catch (const Error& error) {
      if (!error.sqlstate().starts_with("22")) throw;  // data_exception
    }
  }
  return literals;
}

std::string has_one_of_sql(PgConnection& sql, const CapturedTable& table, const std::string& column,
                           std::span<const std::string> values) try {
  const auto literals = possible_values(sql, table, column, values);
  return literals.empty() ? "false" : fmt::format("{} IN ({})", quote_name(column), join(literals, ", "));
} catch (const Error& error) {
  if (error.sqlstate() != "42883") throw;  // undefined_function: the type has no such operator
  return fmt::format("{}::text = ANY ({})", quote_name(column), quote_text(array_literal(values)));
}

EventNote note_in(const Result& row, const char* since) {
  const auto time_of = [&](const char* column) {
    const auto parsed = parse_time(row.text(column));
    return parsed ? std::optional{parsed->time} : std::nullopt;
  };
  EventNote note{row.text("message_id"), row.text("reason"), time_of(since).value_or(Timestamp{}), time_of("due_at")};
  if (const auto time = time_of("commit_time")) note.transaction = {row.lsn("commit_lsn"), *time};
  note.ordinal = static_cast<std::uint64_t>(row.number("ordinal"));
  note.kind = kind_named(row.text("kind"));
  return note;
}

}  // namespace

void for_each_matching_row(PgConnection& sql, const CapturedTable& table, std::span<const std::string> row_ids,
                           const std::function<void(const Event&)>& each) {
  std::vector<std::string> conditions{"true"};
  if (!row_ids.empty()) conditions.push_back(has_one_of_sql(sql, table, table.mapped.id, row_ids));
  for (const auto& [column, values] : table.mapped.wanted)
    conditions.push_back(has_one_of_sql(sql, table, column, values));
  const auto layout = std::make_shared<const Layout>(table.columns.layout);
  sql.for_each_row(fmt::format("SELECT {} FROM {} WHERE {}", select_list(*layout), table.table.name.sql(),
                               join(conditions, " AND ")),
                   [&](const Result& result) { each({row_in(result, layout, table.streamed.number)}); });
}

void for_each_set_aside(PgConnection& sql, const std::string& slot, std::span<const std::string> ids,
                        const std::function<void(const Event&, const EventNote&)>& each) {
  auto entries = "SELECT * FROM outbox_relay.set_aside WHERE slot = " + quote_text(slot);
  if (!ids.empty()) {
    std::vector<std::string> patterns;
    for (const auto& id : ids) patterns.push_back("%" + like_pattern(id, false));
    entries += fmt::format(" AND message_id ILIKE ANY ({})", quote_text(array_literal(patterns)));
  }
  StoredEventReader reader;
  sql.for_each_row(StoredEventReader::sql(entries, ", message_id, set_aside_at, due_at"), [&](const Result& row) {
    if (const auto event = reader.take(row)) each(*event, note_in(row, "set_aside_at"));
  });
}

void for_each_note(PgConnection& sql, const std::string& slot, const std::function<void(const EventNote&)>& each) {
  sql.for_each_row(fmt::format(R"(
    SELECT message_id, reason, commit_lsn, commit_time, ordinal, discarded_at AS since, NULL AS kind, NULL AS due_at
      FROM outbox_relay.discarded WHERE slot = {0}
     UNION ALL
    SELECT message_id, reason, commit_lsn, commit_time, ordinal, set_aside_at, kind, due_at FROM outbox_relay.set_aside WHERE slot = {0}
     ORDER BY since)",
                               quote_text(slot)),
                   [&](const Result& row) { each(note_in(row, "since")); });
}

}  // namespace outbox
