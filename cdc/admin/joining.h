#pragma once

#include <functional>
#include <string>

#include "cdc/slot/capture.h"
#include "cdc/slot/slots.h"

// How `init` keeps the roster of a slot that serves several tables. See schemas/table_functions.sql.
namespace outbox {

/// Everything here blocks and throws Error. Each table is changed in a transaction of its own, so an interrupted `init`
/// leaves a roster that is right as far as it goes.
class RosterKeeper {
 public:
  RosterKeeper(PgConnection& sql, const CaptureConfig& config, const std::function<void(const std::string&)>& report)
      : sql_(sql), config_(config), report_(report) {}

  /// Throws if the settings would take every table out of the slot. More likely, --table was forgotten.
  void require_some_to_stay();

  /// Notes the tables that are gone or have a new name.
  void follow_catalog();

  /// After a gap was accepted, or a major upgrade: also takes out the tables that the settings leave out, and records
  /// the others as they are now, in this publication. Their ids stay as they were.
  void record_afresh(const std::string& publication);

  /// Adds the tables that match and have not joined. Each must fit the mapping.
  void add_tables();

 private:
  void restart_one_table_relay();
  [[nodiscard]] std::string end_of_name_sql(const CapturedTable& table);
  void remove(const CapturedTable& table);
  void rename(const CapturedTable& table);
  /// Tries again while writers keep the table locked.
  Result with_patience(const TableName& table, const std::string& statement);
  [[nodiscard]] std::string entry_of(const CapturedTable& table) const;

  PgConnection& sql_;
  const CaptureConfig& config_;
  const std::function<void(const std::string&)>& report_;
};

/// The refusal to go from one table to several. The relay may be of release 0.1.0, which would pass over the other
/// tables' rows.
[[nodiscard]] Error held_by_one_table_relay(const Slot& slot);

/// `config` with only the table that the slot has served so far. Throws if it leaves that out, unless it `may_leave`.
[[nodiscard]] CaptureConfig as_before_joining(PgConnection& sql, CaptureConfig config, const CaptureIdentity& recorded,
                                              bool may_leave);

/// What a script does for add_tables(), as the body of a DO block.
[[nodiscard]] std::string joining_script(const CaptureConfig& config);

/// With no server to ask, a name without a schema is taken to be in public.
[[nodiscard]] TablePattern in_public(TablePattern pattern);

}  // namespace outbox
