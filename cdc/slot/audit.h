#pragma once

#include <optional>
#include <string>

#include "cdc/slot/capture.h"

// Whatever decides which rows the stream carries can change, and change back. The catalog then shows only that some row
// of it was rewritten, which a new owner or a GRANT does too. So the relay does not guess from the catalog. When one of
// those rows has changed, it reads the WAL a second way, and looks for an insert that the stream leaves out. The slot
// never passes WAL for which that is still to be done. Everything here blocks and throws Error.
namespace outbox {

/// Looks through all that `slot` has not passed, on a temporary copy. Says what was left out, or may have been.
[[nodiscard]] std::optional<std::string> audit(PgConnection& sql, const Capture& capture, const std::string& slot);

/// The same, but only if the catalog version differs from the last that is known to be good. `slot` is the
/// capture's own, or its history.
[[nodiscard]] std::optional<std::string> audit_if_changed(PgConnection& sql, const Capture& capture,
                                                          const std::string& slot);

/// Whether a pgoutput slot holds a change from a time when its publication did not exist. It cannot be read past that.
[[nodiscard]] bool outlived_publication(PgConnection& sql, const std::string& slot, const std::string& publication);

/// The commit LSN from which `table` has had its present name, as far as that lies in what a wal2json `slot` has not
/// passed. It is never too early: no other table took rows under that name from there on.
[[nodiscard]] std::optional<Lsn> find_naming(PgConnection& sql, const std::string& slot, Oid table);

}  // namespace outbox
