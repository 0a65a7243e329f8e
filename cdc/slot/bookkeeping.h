#pragma once

#include <optional>
#include <string>

#include "cdc/decode/types.h"
#include "cdc/pg/connection.h"

namespace outbox {

/// What fed a slot at some moment. If any part differs later, rows may have bypassed the stream in between.
struct FeedIdentity {
  std::string table_name;
  Oid table_oid = 0;
  std::string publication;
  Oid membership_oid = 0;
  std::string name_stamp;  ///< Only for wal2json, which leaves out rows written while the table has another name.
  std::string message_prefix;
};

/// A row of outbox_relay.slots.
struct SlotRecord {
  FeedIdentity feed;
  Lsn complete_from;
  std::string noticed_break;
};

/// Whether every table of the schema outbox_relay exists.
[[nodiscard]] bool bookkeeping_is_whole(PgConnection& sql);

/// Whether outbox_relay.`table` exists and this role may read it.
[[nodiscard]] bool has_bookkeeping(PgConnection& sql, const std::string& table = "slots");

/// Nothing also if there is no bookkeeping schema. Throws Error if a later release has changed that schema.
[[nodiscard]] std::optional<SlotRecord> find_record(PgConnection& sql, const std::string& slot);

/// Also clears a noticed break.
void save_record(PgConnection& sql, const std::string& slot, const FeedIdentity& feed, Lsn complete_from);

/// Some breaks leave no trace once they are mended, so they are written down, if this role may.
void note_break(PgConnection& sql, const std::string& slot, const std::string& cause);

}  // namespace outbox
