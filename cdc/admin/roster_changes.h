#pragma once

#include <string>

#include "cdc/setup/apply.h"

namespace outbox {

/// What `init` changes in a roster beyond the plan, which only adds tables. Everything here blocks and throws Error.
/// Each table is changed in a transaction of its own, so an interrupted `init` leaves a roster that is right as far as
/// it goes.
class RosterChanges {
 public:
  RosterChanges(PgConnection& sql, const CaptureConfig& config, const Report& report)
      : sql_(sql), config_(config), report_(report) {}

  /// Throws if the settings would take every table out of the slot. More likely, --table was forgotten.
  void require_some_to_stay();

  /// Whether a table that joined under this name is there under another.
  [[nodiscard]] bool follows_renamed(const TablePattern& name);

  /// Notes the tables that are gone or have a new name.
  void follow_catalog();

  /// Before outbox_relay.renew_roster(): also takes out the tables that the settings leave out, and returns the others
  /// to the publication. True if the slot's only table is to give way to another, or to none.
  [[nodiscard]] bool prepare_renewal(const std::string& publication);

  /// Tells what follow_catalog() or a renewal would do, and does nothing.
  void foretell(bool renews);

  void report_new_tables(const CapturedTables& before);

 private:
  [[nodiscard]] std::string end_of_name_sql(const CapturedTable& table);
  void publish(const std::string& publication, const Table& table);
  void remove(const CapturedTable& table);
  void rename(const CapturedTable& table);

  PgConnection& sql_;
  const CaptureConfig& config_;
  const Report& report_;
};

}  // namespace outbox
