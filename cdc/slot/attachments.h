#pragma once

#include <string>
#include <string_view>

#include "cdc/slot/capture.h"

// On PostgreSQL 14, pgoutput decides whether a table is published at the first change to it that a stream decodes, and
// decides again only when some publication changes. So a stream that saw a table written to before it was attached as a
// partition goes on leaving out its rows, and one that saw a partition written to goes on sending its rows once it is
// detached. A stream that began later does neither.
//
// So a stream is used only while the partitions and the stamp of audit.h are as it found them. PostgreSQL 14 sends
// every transaction, even with nothing in it, and none passes before the catalog has been looked at. After a change,
// the next stream first has the server decide again. An attachment is part of the stamp, so it also calls for an audit,
// which starts where that stream does and so leaves out just what it does. Everything here blocks and throws Error.
namespace outbox {

/// Whether this server's streams can overlook that one of the capture's tables has been attached, or been attached to.
[[nodiscard]] bool overlooks_attachments(const PgConnection& sql, const Capture& capture);

/// A query for the `xmin` and `xmax` of the pg_inherits rows of those tables and their partitions, without the ones
/// that were made as partitions. `table_oids` is an expression.
[[nodiscard]] std::string attachments_sql(std::string_view table_oids);

/// Whether a stream may be overlooking any.
[[nodiscard]] bool has_attachments(PgConnection& sql, const Capture& capture);

/// A text that changes when one of the capture's tables gains or loses a partition.
[[nodiscard]] std::string read_partitions(PgConnection& sql, const CaptureIdentity& capture);

/// Makes every stream decide again what is published, from this point in the WAL on, if the server needs that.
void announce_attachments(PgConnection& sql, const Capture& capture);

}  // namespace outbox
