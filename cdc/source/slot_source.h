#pragma once

#include <functional>
#include <memory>
#include <set>
#include <string>

#include "base/source.h"
#include "cdc/slot/requirements.h"
#include "cdc/source/slot_reader.h"

namespace outbox {

/// A stream that has just been started.
struct Session {
  std::unique_ptr<SlotReader> reader;
  std::string slot;
  /// Runs at every check interval, off the main loop. A gap that it throws stops the relay.
  std::function<void(PgConnection&, const Slot&)> verify;
  /// Runs after verify. It deals with its own failures, apart from a broken connection.
  std::function<void(PgConnection&, const Slot&)> chores;
};

/// Starts a stream on the server that `sql` is connected to. It runs off the main loop and may outlive the source.
/// `types` are those that earlier streams met and did not know.
using SessionOpener = std::function<Session(PgConnection& sql, const std::set<Oid>& types)>;

enum class OnLoss { reconnect, fail };

/// The Source for a replication slot. Beside the stream it keeps one SQL connection, for three ends. A fast shutdown
/// closes that connection first, which is the sign to release the stream before it holds the server up. Its checks tell
/// a server that is silently decoding from one that is gone. And it does the chores.
[[nodiscard]] std::unique_ptr<Source> make_slot_source(const DatabaseConfig& config, SessionOpener open,
                                                       OnLoss on_loss);

[[nodiscard]] DecoderConfig decoder_config(PgConnection& sql, const DatabaseConfig& config, const Feed& feed,
                                           const std::set<Oid>& types);

}  // namespace outbox
