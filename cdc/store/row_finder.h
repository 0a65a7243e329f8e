#pragma once

#include <map>
#include <optional>
#include <set>
#include <span>
#include <string>
#include <vector>

#include "base/store.h"
#include "cdc/slot/capture.h"

namespace outbox {

/// Finds the rows of delivered events, by a unique key that includes the id. Otherwise one confirm could delete another
/// event's row, and each batch would scan the table.
class RowFinder {
 public:
  /// The values that one row had, by their place in the key. The id is at place 0. A row from before a change of the
  /// table may lack any other.
  using Key = std::map<std::size_t, std::optional<std::string>>;

  /// A condition on the table under the alias `outbox`, and the parameters for it.
  struct Selection {
    std::string condition;
    PgConnection::Parameters parameters;
  };

  /// Blocks. Throws Error if the table has no such key.
  RowFinder(PgConnection& sql, const MappedTable& table);

  [[nodiscard]] std::vector<Key> keys_of(std::span<const Receipt* const> receipts) const;

  /// Selections that together have the rows of `keys`. Parameters are numbered from $2.
  [[nodiscard]] std::vector<Selection> select(std::span<const Key> keys) const;
  /// The same for no rows, by the whole key.
  [[nodiscard]] Selection select_none() const;

  [[nodiscard]] const std::string& id_equals() const { return columns_.front().equals; }

  /// A condition: setting the boolean column `mark` in the row `outbox` would not give it another row's key.
  [[nodiscard]] std::string may_mark(const std::string& mark) const;

  /// Removes the values that their column cannot hold since its type was changed, and the keys that lose their id with
  /// that: no row has it any more. Blocks.
  void drop_outdated_values(PgConnection& sql, std::vector<Key>& keys) const;

 private:
  [[nodiscard]] std::string condition_for(std::span<const std::size_t> places) const;

  TableName table_;
  std::vector<KeyColumn> columns_;
  std::set<std::string> not_in_receipts_;
};

}  // namespace outbox
