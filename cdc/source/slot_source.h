#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>

#include "base/source.h"
#include "cdc/source/session.h"
#include "cdc/source/slot_supervisor.h"

namespace outbox {

/// Starts a stream on the server that `sql` is connected to. It runs off the main loop and may outlive the source.
/// `types` are those that earlier streams met and did not know.
using SessionOpener = std::function<SessionParts(PgConnection& sql, const std::set<Oid>& types)>;

/// The Source for a replication slot. It carries out what a SlotSupervisor decides.
///
/// Beside the stream it keeps one SQL connection, for three ends. A fast shutdown closes that connection first, which
/// is the sign to release the stream before it holds the server up. Its checks tell a server that is silently decoding
/// from one that is gone. And it does the chores.
[[nodiscard]] std::unique_ptr<Source> make_slot_source(PostgresAddress address, SlotSupervisor::Rules rules,
                                                       SessionOpener open);

}  // namespace outbox
