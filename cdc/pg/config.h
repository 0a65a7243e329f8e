#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "base/event.h"
#include "cdc/pg/names.h"

namespace outbox {

enum class Plugin { wal2json, pgoutput };

[[nodiscard]] inline std::string_view name_of(Plugin plugin) {
  return plugin == Plugin::wal2json ? "wal2json" : "pgoutput";
}

enum class AfterConfirm { keep, remove, mark };

struct PostgresAddress {
  std::string conninfo;
  std::string password_file;  ///< Read again for every connection.
  Duration timeout = 30s;     ///< For each statement.
  /// Set to reach the very server that another connection chose from several.
  std::string host;
  std::string host_address;
  std::string port;
};

struct DatabaseConfig {
  PostgresAddress address;
  std::string slot = "outbox_relay";
  std::optional<TableName> table = TableName{.name = "outbox"};
  std::string publication;
  std::string message_prefix;  ///< Of the logical messages that are events; empty if none are.
  ColumnMapper map_columns;
  Duration check_interval = 5s;
  Bytes history = mebibytes(1024);
  bool parks = false;  ///< Whether a policy may park events.
  AfterConfirm after_confirm = AfterConfirm::keep;
  std::optional<Duration> retain;  ///< How long marked rows stay.
};

}  // namespace outbox
