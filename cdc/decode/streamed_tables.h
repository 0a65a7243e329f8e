#pragma once

#include <map>
#include <optional>
#include <vector>

#include "base/event.h"
#include "cdc/decode/types.h"
#include "cdc/pg/names.h"

namespace outbox {

/// A table whose inserts are events, if their transaction commits between `joined` and `left`.
struct StreamedTable {
  std::vector<TableName> names;  ///< With their schemas. It has the last one now, or had it in the end.
  Oid oid = 0;
  TableNumber number = 0;
  Lsn joined;
  std::optional<Lsn> left;
};

/// Tells whose event an insert is, from what a plugin says of its table.
class StreamedTables {
 public:
  /// The tables that have had one name or one OID, in the order of their joining.
  using Candidates = std::vector<const StreamedTable*>;

  /// `tables` are in the order of their joining, and must outlive this.
  explicit StreamedTables(const std::vector<StreamedTable>& tables) {
    for (const auto& table : tables) {
      by_oid_[table.oid].push_back(&table);
      for (const auto& name : table.names) by_name_[name].push_back(&table);
    }
  }

  [[nodiscard]] Candidates named(const TableName& name) const { return find(by_name_, name); }
  [[nodiscard]] Candidates with_oid(Oid oid) const { return find(by_oid_, oid); }
  [[nodiscard]] const std::map<TableName, Candidates>& by_name() const { return by_name_; }

  /// A name can pass from one table to another, so the last to have joined by then is meant.
  [[nodiscard]] static std::optional<TableNumber> choose(const Candidates& candidates, Lsn commit) {
    for (auto table = candidates.rbegin(); table != candidates.rend(); ++table) {
      if (commit >= (*table)->joined && (!(*table)->left || commit < *(*table)->left)) return (*table)->number;
    }
    return std::nullopt;
  }

 private:
  template <typename Key>
  static Candidates find(const std::map<Key, Candidates>& index, const Key& key) {
    const auto found = index.find(key);
    return found == index.end() ? Candidates{} : found->second;
  }

  std::map<TableName, Candidates> by_name_;
  std::map<Oid, Candidates> by_oid_;
};

}  // namespace outbox
