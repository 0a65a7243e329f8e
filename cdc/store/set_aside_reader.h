#pragma once

#include <span>
#include <string>

#include "base/set_aside.h"
#include "cdc/pg/connection.h"

namespace outbox {

/// Hashes are stored in signed columns.
[[nodiscard]] inline std::int64_t as_bigint(std::uint64_t hash) { return static_cast<std::int64_t>(hash); }

/// Answers the questions of a SetAsideWork for one slot. Everything here blocks and throws Error.
class SetAsideReader {
 public:
  SetAsideReader(PgConnection& sql, std::string slot) : sql_(sql), slot_(std::move(slot)) {}

  [[nodiscard]] KeyIndex index_keys() const;
  void add_heads(std::span<const OrderingKey> keys, SetAsideAnswer& answer) const;
  void add_parked_heads(std::int64_t after_entry, SetAsideAnswer& answer) const;
  [[nodiscard]] std::vector<Lane> survey(Lane from, std::size_t count) const;
  void fetch(std::span<const SetAsideWork::Fetch> fetches, Bytes limit, SetAsideAnswer& answer) const;

 private:
  /// A chain before its events are read.
  struct Plan {
    SetAsideRef head;
    std::size_t most_followers = 0;
    bool has_its_key = true;
    std::vector<SetAsideRef> offers;
    std::vector<SetAsideRef> followers;
  };

  [[nodiscard]] std::vector<Plan> find_heads(std::span<const SetAsideWork::Fetch> fetches,
                                             SetAsideAnswer& answer) const;
  void find_neighbours(std::vector<Plan>& plans) const;
  void read_events(std::span<const Plan> plans, SetAsideAnswer& answer) const;

  PgConnection& sql_;
  std::string slot_;
};

}  // namespace outbox
