#pragma once

#include <functional>
#include <string>

#include "cdc/slot/capture.h"

// How `init` keeps the roster of a slot that serves several tables. See schemas/table_functions.sql.
namespace outbox {

/// Everything here blocks and throws Error. Each table is changed in a transaction of its own, so an interrupted `init`
/// leaves a roster that is right as far as it goes.
class RosterKeeper {
 public:
  RosterKeeper(PgConnection& sql, const CaptureConfig& config, const std::function<void(const std::string&)>& report)
      : sql_(sql), config_(config), report_(report) {}

  /// Notes the tables that are gone or have a new name.
  void follow_catalog();

  /// After a gap was accepted, or a major upgrade: also takes out the tables that the settings leave out, and records
  /// the others as they are now, in this publication. Their ids stay as they were.
  void record_afresh(const std::string& publication);

  /// Adds the tables that match and have not joined. Each must fit the mapping.
  void add_tables();

 private:
  void remove(const CapturedTable& table);
  void rename(const CapturedTable& table);
  /// Tries again while writers keep the table locked.
  Result with_patience(const TableName& table, const std::string& statement);
  [[nodiscard]] std::string entry_of(const CapturedTable& table) const;

  PgConnection& sql_;
  const CaptureConfig& config_;
  const std::function<void(const std::string&)>& report_;
};

/// What a script does for add_tables(), as the body of a DO block.
[[nodiscard]] std::string joining_script(const CaptureConfig& config);

/// With no server to ask, a name without a schema is taken to be in public.
[[nodiscard]] TablePattern in_public(TablePattern pattern);

}  // namespace outbox
