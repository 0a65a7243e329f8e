#pragma once

#include <string>
#include <string_view>

#include "cdc/slot/capture.h"

// On PostgreSQL 14, pgoutput decides whether a table is published at the first change to it that a stream decodes, and
// decides again only when some publication changes. So a stream that saw a table written to before it was attached as a
// partition goes on leaving out its rows, while a stream that began later sends them.
//
// An attachment therefore changes the stamp of audit.h, and a stream is used only under the stamp that it opened with:
// it hands out no event and records no position past a change. Its successor first has the server decide again, and
// then audits from where it starts, so the audit leaves out just what that stream does. Everything here blocks and
// throws Error.
namespace outbox {

/// Whether this server's streams can overlook that one of the capture's tables has been attached, or been attached to.
[[nodiscard]] bool overlooks_attachments(const PgConnection& sql, const Capture& capture);

/// A query for the `xmin` and `xmax` of the pg_inherits rows of those tables and their partitions, without the ones
/// that were made as partitions. `table_oids` is an expression.
[[nodiscard]] std::string attachments_sql(std::string_view table_oids);

/// Whether a stream may be overlooking any.
[[nodiscard]] bool has_attachments(PgConnection& sql, const Capture& capture);

/// An attachment can be in the stream before the catalog shows any sign of it, as while it waits for a synchronous
/// standby. When this returns, a new query sees all that were in the stream before the call.
void await_attachments(PgConnection& sql, const CaptureIdentity& capture);

/// Makes every stream decide again what is published, from this point in the WAL on, if the server needs that.
void announce_attachments(PgConnection& sql, const Capture& capture);

}  // namespace outbox
