#include "cdc/admin/overtaking_guard.h"

#include "cdc/record/schema.h"
#include "telemetry/log.h"

namespace outbox {

OvertakingGuard::OvertakingGuard(PgConnection& sql, const std::string& slot) {
  if (!has_schema(sql)) return;
  sql.for_each_row("SELECT * FROM outbox_relay.lines(" + quote_text(slot) + ")", [&](const Result& row) {
    obstacles_.insert({static_cast<OrderingKey>(row.number("ordering_key")),
                       row.flag("unwanted") ? static_cast<Route>(row.number("route")) : kEveryRoute,
                       row.lsn("commit_lsn"), static_cast<std::uint64_t>(row.number("ordinal")),
                       stable_hash(row.text("message_id"))});
  });
}

bool OvertakingGuard::lets_pass(const Event& event, const std::string& id, OrderingKey key, Route route) {
  if (obstacles_.empty()) return true;
  const auto id_hash = stable_hash(log::printable(id));
  if (passed_.contains(id_hash)) return true;
  const auto commit_lsn = event.transaction ? event.transaction->commit_lsn : Lsn{~0ULL};
  auto itself = obstacles_.end();
  bool overtakes = false;
  for (const auto for_route : {kEveryRoute, route}) {
    const auto first = obstacles_.lower_bound({key, for_route});
    if (first == obstacles_.end() || first->key != key || first->for_route != for_route) continue;
    if (first->id_hash == id_hash) itself = first;
    overtakes = overtakes || (first != itself && *first < Obstacle{key, for_route, commit_lsn, event.ordinal});
  }
  if (overtakes) return false;
  if (itself != obstacles_.end()) passed_.insert(obstacles_.extract(itself).value().id_hash);
  return true;
}

}  // namespace outbox
