#pragma once

#include <optional>
#include <string>

#include "base/event.h"
#include "cdc/decode/decoder.h"
#include "cdc/slot/catalog.h"

// A capture is the path by which rows get from the table, through the publication if there is one, into a slot.
namespace outbox {

/// The capture that the settings ask for.
struct CaptureConfig {
  std::string slot;
  std::optional<TableName> table;  ///< Unset if only logical messages are relayed.
  std::string publication;
  std::string message_prefix;  ///< Of the logical messages that are events; empty if none are.
  ColumnMapper map_columns;
};

/// What fed a slot at some moment. If any part differs later, rows may have bypassed the stream in between.
struct CaptureIdentity {
  std::string table_name;
  Oid table_oid = 0;
  std::string publication;
  Oid membership_oid = 0;
  std::string name_stamp;  ///< Only for wal2json, which leaves out rows written while the table has another name.
  std::string message_prefix;
};

struct MappedTable {
  Table table;  ///< Has no name if the relay runs without a table.
  TableColumns columns;
  MappedColumns mapped;
};

/// The capture as the catalog shows it.
struct Capture : MappedTable {
  Plugin plugin;
  CaptureIdentity identity;
  bool has_row_filter = false;
  Lsn complete_from;  ///< The stream may lack events before this, because a gap was accepted there.
};

}  // namespace outbox
