#include "cdc/source/catalog_guard.h"

namespace outbox {

CatalogGuard::CatalogGuard(PostgresAddress server, std::function<void(PgConnection&)> verify, bool awaits_commits)
    : looker_(new Looker{std::move(server), std::move(verify), awaits_commits}) {}

bool CatalogGuard::admits(std::uint32_t xid) {
  if (looking_.finished()) verified_ = looking_.take();
  if (verified_ && verified_->covers(xid)) return true;
  if (!looking_.started()) looking_.start([looker = looker_, xid] { return looker->look(xid); });
  return false;
}

CatalogGuard::Snapshot CatalogGuard::Looker::look(std::uint32_t xid) {
  // Under steady traffic, this keeps the looks to a fifth of one of the server's cores.
  constexpr int kRestForEachLook = 4;
  constexpr Duration kLongestRest = 250ms;
  std::this_thread::sleep_until(rests_until);
  if (!sql) sql.emplace(server);
  if (awaits_commits) await_visibility(*sql, xid);

  const auto began = Clock::now();
  Snapshot snapshot{xid, find_ended_transactions(*sql)};
  verify(*sql);
  const auto now = Clock::now();
  rests_until = now + std::min<Clock::duration>((now - began) * kRestForEachLook, kLongestRest);
  return snapshot;
}

}  // namespace outbox
