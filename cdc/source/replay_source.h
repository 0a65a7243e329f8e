#pragma once

#include <atomic>
#include <memory>
#include <optional>
#include <variant>

#include "base/source.h"
#include "cdc/store/postgres_store.h"

namespace outbox {

/// A time, or a span back from the server's present.
using Moment = std::variant<Timestamp, Duration>;

/// All bounds are inclusive. Without `from`, the replay starts at the earliest position there is.
struct ReplayRequest {
  std::optional<Lsn> from;
  std::optional<Lsn> to;
  std::optional<Moment> since;
  std::optional<Moment> until;
  bool follows = false;  ///< In place of all those: from now on, without end.
  /// It writes and logs nothing, and so may end before an asynchronous commit that has just been made.
  bool only_looks = false;
};

/// What a request came to on the server. Only to be read once `resolved` is true.
struct ReplayPlan {
  std::atomic<bool> resolved;
  Lsn start;
  Lsn end;  ///< The first commit LSN that is left out.
  std::optional<Timestamp> since;
  std::optional<Timestamp> until;
};

/// Streams a temporary copy of the history, up to what was committed when it began. It throws a gap rather than give
/// less than was asked for, and does not reconnect.
[[nodiscard]] std::unique_ptr<Source> make_replay_source(PostgresAddress address, Duration check_interval,
                                                         CaptureConfig capture, StoreNeeds store,
                                                         const ReplayRequest& request,
                                                         std::shared_ptr<ReplayPlan> plan);

}  // namespace outbox
