#pragma once

#include <map>
#include <optional>
#include <ranges>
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
  std::vector<Lsn> renamed_at;  ///< Where each name but the last ends, and the next begins.
};

/// Tells whose event an insert is, from what a plugin says of its table.
class StreamedTables {
 public:
  /// A stretch of the WAL in which an OID or a name stands for one table.
  struct Tenure {
    TableNumber number = 0;
    Lsn from;
    std::optional<Lsn> until;
  };
  /// Those of one name or one OID, in the order in which their tables joined.
  using Candidates = std::vector<Tenure>;

  /// `tables` are in the order of their joining.
  explicit StreamedTables(const std::vector<StreamedTable>& tables) {
    for (const auto& [names, oid, number, joined, left, renamed_at] : tables) {
      by_oid_[oid].push_back({number, joined, left});
      for (std::size_t index = 0; index < names.size(); ++index) {
        by_name_[names[index]].push_back({number, index == 0 ? joined : renamed_at[index - 1],
                                          index < renamed_at.size() ? renamed_at[index] : left});
      }
    }
  }

  [[nodiscard]] Candidates named(const TableName& name) const { return find(by_name_, name); }
  [[nodiscard]] Candidates with_oid(Oid oid) const { return find(by_oid_, oid); }
  [[nodiscard]] const std::map<TableName, Candidates>& by_name() const { return by_name_; }

  /// Null if the insert is no event. A name can pass on before its end is recorded, so the last to have joined is
  /// meant.
  [[nodiscard]] static const Tenure* choose(const Candidates& candidates, Lsn commit) {
    for (const auto& tenure : candidates | std::views::reverse) {
      if (commit >= tenure.from && (!tenure.until || commit < *tenure.until)) return &tenure;
    }
    return nullptr;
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
