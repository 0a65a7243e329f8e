#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "cdc/pg/connection.h"
#include "cdc/pg/names.h"

namespace outbox {

/// The part of a slot's backlog whose transactions commit from `from` on, and before `to`.
struct WalStretch {
  std::string slot;
  Lsn from;
  Lsn to;  ///< One that a stream is sure to reach.
};

/// Decodes the stretch with any plugin, on a temporary copy of the slot. `each` is given the plugin's output piece by
/// piece, with the LSN of the change or the end of the commit. The SQL functions would first store it all in files.
///
/// Gives the position before which every transaction has come whole. That is `to` or later. Blocks; throws Error, with
/// the SQLSTATE 42704 if pgoutput met a change from a time when its publication did not exist.
Lsn scan_wal(PgConnection& sql, const WalStretch& stretch, std::string_view plugin, const std::string& options,
             const std::function<void(Lsn, std::string_view)>& each);

/// The same with wal2json, for the inserts alone. `options` are further ones, which say of what tables.
Lsn scan_inserts_as_json(PgConnection& sql, const WalStretch& stretch, const std::string& options,
                         const std::function<void(Lsn, std::string_view)>& each);

/// The members by which such a frame names its table.
[[nodiscard]] std::string json_members_naming(const TableName& table);

/// The same as scan_wal() with pgoutput.
Lsn scan_publication(PgConnection& sql, const WalStretch& stretch, const std::string& publication,
                     const std::function<void(Lsn, std::string_view)>& each);

}  // namespace outbox
