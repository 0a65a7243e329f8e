#pragma once

#include <string>

#include "cdc/slot/capture.h"

// On PostgreSQL 14, pgoutput decides whether a table is published at the first change to it that a stream decodes, and
// decides again only when some publication changes. So a stream that saw a table written to before it was attached as a
// partition goes on leaving out its rows, while a stream that began later sends them. Three things guard against that:
// a new partition calls for an audit, the streams are made to decide again before that audit, and a stream that is
// older than the audited WAL is replaced, since the audit does not speak for it. docs/guarantees.md lists what they
// miss. Everything here blocks and throws Error.
namespace outbox {

/// Whether this server's streams can overlook that one of the capture's tables has been attached, or been attached to.
[[nodiscard]] bool overlooks_attachments(const PgConnection& sql, const Capture& capture);

/// A text that changes when a table is attached by a later transaction than the one that made it. Empty if none was, or
/// if the server does not overlook that.
[[nodiscard]] std::string read_attachments(PgConnection& sql, const Capture& capture);

/// Makes every stream decide again what is published, from this point in the WAL on, if the server needs that.
void announce_attachments(PgConnection& sql, const Capture& capture);

}  // namespace outbox
