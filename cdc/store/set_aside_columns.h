#pragma once

#include <string>
#include <vector>

#include "base/event.h"
#include "cdc/pg/connection.h"
#include "cdc/store/parked_row.h"
#include "telemetry/log.h"

namespace outbox {

/// Events on their way to be parked or deferred, as one array for each column, so that any number take one statement.
struct SetAsideColumns {
  /// The arrays as the parameters $2 to $9, for unnest(), and the names that go with them.
  static constexpr std::string_view kArrays =
      "$2::text[], $3::text[], $4::text[], $5::text[], $6::text[], $7::text[], $8::bigint[], $9::boolean[]";
  static constexpr std::string_view kNames =
      "message_id, reason, fields, kinds, commit_lsn, commit_time, ordinal, from_table";

  void add(const Event& event, const std::string& message_id, const std::string& reason) {
    auto row = to_parked_row(event);
    ids.push_back(log::printable(message_id));
    reasons.push_back(log::printable(reason));
    fields.push_back(std::move(row.fields));
    kinds.push_back(std::move(row.kinds));
    lsns.push_back(event.transaction ? event.transaction->commit_lsn.str() : "");
    times.push_back(event.transaction ? format_time(event.transaction->commit_time) : "");
    ordinals.push_back(static_cast<std::int64_t>(event.ordinal));
    from_table.push_back(event.from_table ? 1 : 0);
  }

  [[nodiscard]] PgConnection::Parameters parameters(const std::string& slot) const {
    PgConnection::Parameters all{slot};
    for (const auto* column : {&ids, &reasons, &fields, &kinds, &lsns, &times}) all.push_back(array_literal(*column));
    for (const auto* column : {&ordinals, &from_table}) all.push_back(array_literal(*column));
    return all;
  }

  std::vector<std::string> ids, reasons, fields, kinds, lsns, times;
  std::vector<std::int64_t> ordinals, from_table;
};

/// Calls `write` for one stretch of `items` after another. Copying takes several times their size, so each is small.
template <typename Item, typename Write>
void in_small_stretches(std::span<const Item> items, const Write& write) {
  constexpr std::size_t kMostItems = 1000;
  while (!items.empty()) {
    std::size_t count = 0;
    for (Bytes size; count < std::min(items.size(), kMostItems) && size < mebibytes(1); ++count)
      size.count += size_of(items[count].event.row).count;
    write(items.first(count));
    items = items.subspan(count);
  }
}

}  // namespace outbox
