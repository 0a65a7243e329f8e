#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cdc/slot/capture.h"

namespace outbox {

enum class TableCreation {
  if_missing,
  not_asked,
  left_to_migrations,
};

struct SetupOptions {
  std::optional<Plugin> plugin;
  TableCreation table = TableCreation::not_asked;
  bool accept_gap = false;
  std::optional<bool> failover;  ///< Unless it is given, a new slot is a failover slot where that can be.
  bool extend_schema = false;
  bool dry_run = false;  ///< It only tells what it would change, in lines that start with "would".
  bool parks = false;    ///< The settings let events be parked or deferred.
};

/// Migrates the schema, creates what is missing in the database, and tells `report` of each step. Creates nothing if it
/// finds that events may have been missed, unless that is accepted. Blocks; throws Error.
void set_up_database(const PostgresAddress& address, const CaptureConfig& config, Bytes history,
                     const SetupOptions& options, const std::function<void(const std::string&)>& report);

}  // namespace outbox
