#pragma once

#include <span>
#include <string>

#include "base/deferral.h"
#include "cdc/pg/connection.h"

namespace outbox {

/// The entries of a selection that can be sent without overtaking one that they wait for.
struct InTurn {
  std::vector<std::int64_t> entries;
  bool needs_key_order = false;  ///< Some of them wait for others among them.
};

/// One slot's part of outbox_relay.deferred. Everything here blocks, and throws Error, after which the connection may
/// be in a failed transaction.
class DeferredTable {
 public:
  DeferredTable(PgConnection& sql, std::string slot) : sql_(sql), slot_(std::move(slot)) {}

  /// Removes `entries` and does `work`, in one transaction. Additions are then as durable as the application's own
  /// commits, on synchronous standbys too.
  DeferredAnswer perform(std::span<const std::int64_t> entries, const DeferredWork& work);

  [[nodiscard]] InTurn in_turn(std::span<const std::int64_t> entries);

 private:
  void promote_successors(std::span<const std::int64_t> entries);
  void remove(std::span<const std::int64_t> entries);
  void add(std::span<const Deferral> additions, bool in_key_order);
  void find_free_keys(std::span<const OrderingKey> keys);
  void arrange(bool in_key_order);
  void take_census();
  void survey(Route from, std::size_t count);
  void fetch(std::span<const DeferredWork::Fetch> fetches, Bytes limit);
  void fetch_followers(std::span<const DeferredWork::Fetch> fetches, Bytes limit);
  void load_keys();

  PgConnection& sql_;
  std::string slot_;
  DeferredAnswer answer_;
};

}  // namespace outbox
