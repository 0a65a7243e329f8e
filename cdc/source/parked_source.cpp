#include "cdc/source/parked_source.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/suggestion.h"
#include "cdc/slot/capture.h"
#include "cdc/source/query_source.h"
#include "cdc/store/set_aside.h"
#include "telemetry/log.h"

namespace outbox {
namespace {

/// False if the row cannot be found. Like a backfill, this reads the values as they are now.
bool read_from_outbox(const PostgresAddress& address, const CaptureConfig& capture,
                      std::span<const std::size_t> columns, Event& event) {
  if (!event.from_table) return false;
  PgConnection sql{address};
  auto tables = list_tables(sql, capture);
  std::erase_if(tables,
                [&](const CapturedTable& each) { return each.streamed.number != event.row.table || !each.is_read(); });
  if (tables.empty()) return false;
  map_tables(sql, capture, tables);
  const auto& table = tables.front();
  const auto& layout = *event.row.layout;
  const auto id = static_cast<std::size_t>(std::ranges::find(layout, table.mapped.id, &Column::name) - layout.begin());
  if (id == layout.size() || !event.row.values[id]) return false;
  const auto key = find_key(sql, table.table, table.mapped.id);
  for (const auto column : columns) {
    const auto found = sql.query(
        fmt::format("SELECT {} FROM {} WHERE {} {} $1 LIMIT 2", quote_name(layout[column].name), table.table.name.sql(),
                    quote_name(table.mapped.id), key.empty() ? "=" : key.front().equals),
        {*event.row.values[id]});
    if (found.size() != 1 || !found.value(0)) return false;
    event.row.values[column] = to_row_value(layout[column].kind, *found.value(0));
  }
  return true;
}

/// The event becomes an invalid one, so its entry stays and the others go on.
void give_up_on_reference(Event& event) {
  const auto lsn = event.transaction ? event.transaction->commit_lsn.str() : "";
  log::warning("parked entry {} was too large to copy, and its outbox row cannot be found{}", event.set_aside->entry,
               lsn.empty() ? ""
                           : "; while history has it, send it with " +
                                 suggest(fmt::format("replay --from-lsn {0} --to-lsn {0}", lsn)));
  event.row = {std::make_shared<const Layout>(Layout{{std::string{kUnreadableContent}}}), {""}, event.row.table};
}

}  // namespace

std::unique_ptr<Source> make_parked_source(const PostgresAddress& address, const CaptureConfig& capture,
                                           SetAsideKind kind, std::span<const std::int64_t> entries,
                                           OutboxTables tables) {
  const auto to_event = [=, reader = StoredEventReader{}](const Result& result) mutable {
    auto event = reader.take(result);
    const auto& references = reader.references();
    if (event && !references.empty() && !read_from_outbox(address, capture, references, *event))
      give_up_on_reference(*event);
    return event;
  };
  const auto query =
      StoredEventReader::sql(select_entries_sql(kind, "entry = ANY (" + quote_text(array_literal(entries)) + ")"));
  return make_query_source(std::make_unique<PgConnection>(address), {{query, to_event}}, std::move(tables));
}

}  // namespace outbox
