#include "cdc/source/parked_source.h"

#include <fmt/core.h>

#include "cdc/source/query_source.h"
#include "cdc/store/parked_row.h"

namespace outbox {
namespace {

Event parked_event(const Result& result) {
  Event event{.ordinal = static_cast<std::uint64_t>(result.number("ordinal")),
              .parked_entry = result.number("entry"),
              .from_table = result.flag("from_table")};
  if (const auto time = parse_time(result.text("commit_time")))
    event.transaction = {result.lsn("commit_lsn"), time->time};
  try {
    event.row = from_parked_row({result.text("fields"), result.text("kinds")});
  } catch (const Error& error) {
    throw Error{error.fault(), fmt::format("parked entry {}: {}", *event.parked_entry, error.cause()), error.remedy()};
  }
  return event;
}

}  // namespace

std::unique_ptr<Source> make_parked_source(const PostgresAddress& address, std::span<const std::int64_t> entries,
                                           Layout accepted_table) {
  // jsonb_each_text lets a correction give a JSON value, such as the headers, without quoting it as a string.
  const auto query = fmt::format(R"(
    SELECT entry, commit_lsn, commit_time, ordinal, from_table, kinds,
           (SELECT jsonb_object_agg(key, value) FROM jsonb_each_text(fields)) AS fields
      FROM outbox_relay.parked WHERE entry = ANY ({}) ORDER BY commit_lsn, ordinal, entry)",
                                 quote_text(array_literal(entries)));
  return make_query_source(std::make_unique<PgConnection>(address), query, parked_event, std::move(accepted_table));
}

}  // namespace outbox
