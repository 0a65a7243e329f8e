#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cdc/decode/decoder.h"
#include "cdc/pg/connection.h"

namespace outbox {

struct Slot {
  std::string name;
  std::string plugin;  ///< Empty for a physical slot.
  std::string database;
  bool in_this_database = false;
  int holder_pid = 0;  ///< 0 while the slot is free.
  std::string holder;  ///< As much as this role may see of who that is.
  Lsn confirmed;       ///< Unset while the slot is being created.
  Lsn restart;
  Lsn server_position;
  std::string wal_status;
  bool lost = false;
  std::string invalidation_reason;  ///< The server's own word, which it gives from version 17.
  bool failover = false;
  bool two_phase = false;
  std::optional<Bytes> safe_wal;  ///< How much more WAL may be written before the slot is invalidated.

  /// For a slot that is lost: says so, and why.
  [[nodiscard]] std::string describe_invalidation() const;
  [[nodiscard]] Bytes lag() const { return server_position.since(confirmed); }
  [[nodiscard]] Bytes retained() const { return lost ? Bytes{} : server_position.since(restart); }
};

[[nodiscard]] std::optional<Slot> find_slot(PgConnection& sql, const std::string& name);

/// Looks at the slot until it has `reached` a state, is gone, or the deadline has passed, and gives what it saw last.
std::optional<Slot> await_slot(PgConnection& sql, const std::string& name,
                               const std::function<bool(const Slot&)>& reached, Instant deadline);

/// Throws Error unless the slot is a logical one of this database, with a plugin that the relay can read.
[[nodiscard]] Plugin plugin_of(const Slot& slot);

/// Runs `statement`, which creates a logical slot. That waits for the writing transactions that are open, so this names
/// the oldest if it takes long. A stop signal that is caught ends the wait, and leaves no slot. Throws Error.
void create_logical_slot(PgConnection& sql, const std::string& statement);

/// The slot must exist and be free. Throws Error.
void drop_slot(PgConnection& sql, const std::string& name);

/// Lets PostgreSQL 17 and later copy the slot to standbys. The slot must be free. Throws Error.
void enable_failover(const PgConnection& sql, const std::string& name);

/// Throws Error if another process holds the slot.
void require_free(const Slot& slot);

/// How far the server has flushed its WAL, which is as far as a slot can be read.
[[nodiscard]] Lsn flushed_lsn(PgConnection& sql);

}  // namespace outbox
