#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cdc/slot/capture.h"

// Whatever decides which rows the stream carries can change, and change back. The catalog then shows only that some row
// of it was rewritten, which a new owner or a GRANT does too. So the relay does not guess from the catalog. When one of
// those rows has changed, it reads the WAL a second way, and looks for an insert that the stream leaves out. The slot
// never passes WAL for which that is still to be done. Everything here blocks and throws Error.
namespace outbox {

/// An SQL expression whose text changes whenever a catalog row that decides what the stream carries is rewritten.
/// Its arguments are expressions too. The publication's name is empty for wal2json.
[[nodiscard]] std::string capture_stamp_sql(std::string_view table_oid, std::string_view publication);
[[nodiscard]] std::string capture_stamp_sql(const CaptureIdentity& capture);
[[nodiscard]] std::string read_capture_stamp(PgConnection& sql, const CaptureIdentity& capture);

/// An SQL condition: a transaction has rewritten one of those rows, and the stamp does not show that yet. Its commit
/// may be in the stream already, as while it waits for a synchronous standby.
[[nodiscard]] std::string capture_is_changing_sql(const CaptureIdentity& capture);

/// An SQL condition that reads the catalog only once: the stamp equals the expression `stamp`, and is not changing.
[[nodiscard]] std::string capture_has_stamp_sql(const CaptureIdentity& capture, std::string_view stamp);

/// Looks through all that `slot` has not passed, on a temporary copy. Says what was left out, or may have been.
[[nodiscard]] std::optional<std::string> audit(PgConnection& sql, const Capture& capture, const std::string& slot);

/// The same, but only if the stamp differs from the one that was last known to be good for `slot`. `readable_slot` is
/// that slot, or its history.
[[nodiscard]] std::optional<std::string> audit_if_changed(PgConnection& sql, const Capture& capture,
                                                          const std::string& slot, const std::string& readable_slot);

/// Whether a pgoutput slot holds a change from a time when its publication did not exist. It cannot be read past that.
[[nodiscard]] bool outlived_publication(const PgConnection& sql, const std::string& slot,
                                        const std::string& publication);

/// The commit LSN from which `table` has had its present name, as far as that lies in what a wal2json `slot` has not
/// passed. It is never too early: no other table took rows under that name from there on.
[[nodiscard]] std::optional<Lsn> find_naming(PgConnection& sql, const std::string& slot, Oid table);

/// Waits for the transactions that are writing to the tables now. An audit sees their rows only once they commit.
void await_writers(PgConnection& sql, const CaptureIdentity& capture);

/// A commit can be in the stream before other sessions see what it did to the catalog. This waits until they do.
void await_visibility(PgConnection& sql, std::uint32_t xid);

}  // namespace outbox
