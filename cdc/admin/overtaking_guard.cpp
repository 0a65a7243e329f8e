#include "cdc/admin/overtaking_guard.h"

#include "cdc/record/schema.h"

namespace outbox {

OvertakingGuard::OvertakingGuard(PgConnection& sql, const std::string& slot) {
  if (!has_schema(sql)) return;
  sql.for_each_row("SELECT * FROM outbox_relay.lines(" + quote_text(slot) + ")", [&](const Result& row) {
    obstacles_.insert({static_cast<OrderingKey>(row.number("ordering_key")),
                       row.flag("unwanted") ? static_cast<Route>(row.number("route")) : kEveryRoute,
                       row.lsn("commit_lsn"), static_cast<std::uint64_t>(row.number("ordinal"))});
  });
}

bool OvertakingGuard::lets_pass(const Event& event, OrderingKey key, Route route) {
  const auto itself = [&](Route for_route) {
    return Obstacle{key, for_route, event.transaction ? event.transaction->commit_lsn : Lsn{~0ULL}, event.ordinal};
  };
  for (const auto for_route : {kEveryRoute, route}) {
    const auto first = obstacles_.lower_bound({key, for_route, {}, 0});
    if (first != obstacles_.end() && *first < itself(for_route)) return false;
  }
  for (const auto for_route : {kEveryRoute, route}) obstacles_.erase(itself(for_route));
  return true;
}

}  // namespace outbox
