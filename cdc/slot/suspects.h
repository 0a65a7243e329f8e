#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "cdc/slot/capture.h"

namespace outbox {

/// The tables that an audit looks at, and how it tells their rows from others'. The WAL names a table and its columns
/// as they were called at the time, so a name proves nothing by itself.
class Suspects {
 public:
  /// Those whose catalog rows are not as they joined. `slot` is the one to be audited. Blocks; throws Error.
  Suspects(PgConnection& sql, const Capture& capture, const std::string& slot);

  /// What the catalog says of a name that a row came under.
  struct Holder {
    const CapturedTable* member_of = nullptr;  ///< It is that suspect or its partition, or that table had it last.
    bool is_in_roster = false;                 ///< Now or formerly. Its rows are accounted for, even if it is gone.
    bool may_have_been_heir = false;
    std::optional<std::uint32_t> named_by;  ///< The transaction that gave it that name, if that is recent.
    bool was_made_so = false;               ///< By the same transaction.

    [[nodiscard]] bool is_bystander() const { return is_in_roster || (!may_have_been_heir && !named_by); }
  };

  struct Insert {
    std::string_view table;          ///< As the frame names it.
    const Holder* holder = nullptr;  ///< Null if no table has that name now.
    std::uint32_t xid = 0;           ///< test_decoding gives it in another frame.
  };

  /// The frames are wal2json's if the capture's are, and otherwise test_decoding's. Nothing if it is no insert.
  [[nodiscard]] std::optional<Insert> read_insert(std::string_view frame) const;
  /// Whether a suspect, or its heir, may have had that name when the row was written.
  [[nodiscard]] bool may_own(const Insert& insert) const;
  /// Whether the row has every column of a suspect that has kept its name throughout.
  [[nodiscard]] bool looks_alike(std::string_view frame) const;
  [[nodiscard]] std::string name_of(const Insert& insert) const;

  [[nodiscard]] const std::vector<const CapturedTable*>& tables() const { return tables_; }
  [[nodiscard]] std::string description() const;
  /// Whether a table has inherited from one of them. PostgreSQL remembers that until the next ANALYZE.
  [[nodiscard]] bool had_heir() const { return had_heir_; }
  /// Some of the tables whose rows cannot be a suspect's, the largest first.
  [[nodiscard]] const std::vector<TableName>& bystanders() const { return bystanders_; }

 private:
  void read_shapes(PgConnection& sql, const std::string& slot);
  void read_holders(PgConnection& sql, const Capture& capture, const std::string& slot);
  void add_former_names(PgConnection& sql, const Capture& capture);

  bool is_json_;
  std::vector<const CapturedTable*> tables_;
  bool had_heir_ = false;
  bool had_other_names_ = false;               ///< One may have been renamed, or have had other partitions.
  std::set<std::vector<std::string>> shapes_;  ///< Each column as a frame starts it.
  std::map<std::string, Holder, std::less<>> holders_;
  std::vector<TableName> bystanders_;
};

}  // namespace outbox
