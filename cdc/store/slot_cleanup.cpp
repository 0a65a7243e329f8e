#include "cdc/store/slot_cleanup.h"

#include <fmt/core.h>

#include <algorithm>

#include "cdc/catalog/transactions.h"
#include "cdc/slot/capture.h"

namespace outbox {

std::optional<Cleanup> cleanup_for(PgConnection& sql, const CleanupConfig& config, const CapturedTable& table) {
  try {
    return Cleanup{sql, config, table};
  } catch (const Error& error) {
    if (error.fault() != Fault::config) throw;
    if (read_tables(sql, std::span{&table.table.oid, 1}).empty()) return std::nullopt;
    throw Error{error.fault(), fmt::format("table {}: {}", table.table.name.str(), error.cause()), error.remedy()};
  }
}

SlotCleanup::SlotCleanup(PgConnection& sql, CaptureConfig capture, const CleanupConfig& config)
    : capture_(std::move(capture)), config_(config), tables_(list_tables(sql, capture_)) {}

Cleanup* SlotCleanup::of(PgConnection& sql, CapturedTable& table) {
  const auto number = table.streamed.number;
  if (!cleanups_.contains(number)) {
    map_tables(sql, capture_, {&table, 1});
    cleanups_[number] = table.is_read() ? cleanup_for(sql, config_, table) : std::nullopt;
  }
  auto& cleanup = cleanups_[number];
  return cleanup ? &*cleanup : nullptr;
}

void SlotCleanup::clean(PgConnection& sql, std::span<const Receipt> receipts) {
  std::map<TableNumber, std::vector<const Receipt*>> by_table;
  for (const auto& receipt : receipts) by_table[receipt.row.table].push_back(&receipt);
  for (const auto& [number, own] : by_table) {
    const auto table =
        std::ranges::lower_bound(tables_, number, {}, [](const CapturedTable& each) { return each.streamed.number; });
    if (table == tables_.end() || table->streamed.number != number)
      throw Error{Fault::outdated, "a table has joined the slot"};
    try {
      if (auto* cleanup = of(sql, *table)) cleanup->clean(sql, own);
    } catch (const Error& error) {
      if (error.sqlstate() != "55P03") throw;  // lock_not_available
      throw Error{
          Fault::temporary,
          fmt::format("an open transaction has locked table {} or a delivered row of it", table->table.name.str()),
          advise_on_lock(sql, std::to_string(table->table.oid))};
    }
  }
}

bool SlotCleanup::expire(PgConnection& sql, Instant deadline) {
  while (next_to_expire_ < tables_.size()) {
    if (const auto* cleanup = of(sql, tables_[next_to_expire_]); cleanup == nullptr || !cleanup->expire(sql))
      ++next_to_expire_;
    if (next_to_expire_ < tables_.size() && Clock::now() > deadline) return false;
  }
  next_to_expire_ = 0;
  return true;
}

}  // namespace outbox
