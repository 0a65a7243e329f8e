#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/event.h"
#include "base/key_index.h"

// What passes between the pipeline and the table of events that are set aside, as part of a store's batch.
//
// The entries of one ordering key form a line. An entry waits if an earlier one in its line is not unwanted, or if both
// are unwanted and have one route. Those that do not wait are the heads of the line. A scheduled event is in no line
// until it is due. It then becomes a deferred one, at the end.
namespace outbox {

/// Deferred heads are retried by route. The unwanted ones have lanes of their own: only the oldest of a lane is tried
/// while it fails, and an event that has not been found unwanted yet holds up its key.
using Lane = std::uint64_t;

[[nodiscard]] constexpr Lane lane_of(Route route, bool is_unwanted) { return route * 2 + (is_unwanted ? 1 : 0); }
[[nodiscard]] constexpr Lane lane_of(const SetAsideRef& ref) { return lane_of(ref.route, ref.placement.is_unwanted); }
/// Nothing unless the lane is for unwanted events.
[[nodiscard]] constexpr std::optional<Route> unwanted_route_of(Lane lane) {
  return lane % 2 == 1 ? std::optional{lane / 2} : std::nullopt;
}

struct Addition {
  std::shared_ptr<const Event> event;
  std::string message_id;
  std::string reason;
  Placement placement;
  Route route = 0;
  std::optional<OrderingKey> key;
  std::optional<Timestamp> due_at;  ///< Of a scheduled one.
  bool was_refused = false;         ///< Otherwise it has not been tried.
};

/// What a retry has shown of an entry. A change of is_unwanted goes for the deferred ones of its key and route too.
struct Revision {
  SetAsideRef was;
  Placement placement;
  std::string reason;
};

/// An event that the settings let go undelivered.
struct Drop {
  std::string message_id;
  std::string reason;
  std::optional<Transaction> transaction;
  std::uint64_t ordinal = 0;
};

/// What one slot has in the table.
struct Census {
  std::int64_t parked = 0;
  std::int64_t deferred = 0;
  std::int64_t scheduled = 0;
  std::int64_t bytes = 0;  ///< Of the first two kinds.
  std::optional<Timestamp> oldest_deferred;
  std::int64_t waiting = 0;  ///< Behind an earlier event of their key. Unwanted ones are left out.
  std::int64_t waiting_keys = 0;
  std::optional<Timestamp> waiting_since;
  std::int64_t blocking_entry = 0;  ///< What the longest wait is for.
  std::int64_t last_parked_entry = 0;
};

/// The store makes the writes in this order and as one transaction, and its answers allow for them.
struct SetAsideWork {
  /// The oldest heads of one lane.
  struct Fetch {
    Lane lane;
    std::int64_t after_entry;
    std::size_t count;
    std::size_t followers;  ///< For all those heads together.
  };

  bool reload = false;                ///< Put every line in order, and give the index of the keys.
  std::vector<SetAsideRef> removals;  ///< Each was delivered, or is among the drops or the additions.
  std::vector<Drop> drops;
  std::vector<Revision> revisions;
  std::vector<Addition> additions;  ///< In commit order. One that is there already is left out.
  bool release = false;             ///< Make some scheduled events that are due deferred ones.
  std::vector<OrderingKey> keys_to_ask_about;
  bool census = false;
  /// By the last census, if later ones are wanted. A replay or a backfill may have parked them.
  std::optional<std::int64_t> last_parked_entry;
  std::optional<Lane> survey_from;  ///< List the lanes from this one on.
  std::size_t survey_count = 0;
  std::vector<Fetch> fetches;
  Bytes fetch_limit;  ///< For all of them. The head that passes it is the last.

  [[nodiscard]] bool writes() const {
    return reload || !removals.empty() || !drops.empty() || !revisions.empty() || !additions.empty();
  }
  [[nodiscard]] bool empty() const {
    return !writes() && !release && keys_to_ask_about.empty() && !census && !survey_from && fetches.empty();
  }
};

/// A fetched head, with the part of its line that goes with it.
struct Chain {
  SetAsideRef head;
  /// In order: the earlier heads, which are unwanted and have to be offered first; the head; and entries that follow it
  /// without a hole, so that a busy key catches up at the destination's pace. Parked ones come without their rows.
  /// Empty if an earlier chain of the same answer has its key.
  std::vector<Event> events;
};

struct SetAsideAnswer {
  std::optional<KeyIndex> keys;
  std::int64_t released = 0;
  std::optional<Duration> until_next_due;  ///< Comes with a release, unless nothing is scheduled.
  /// Of the keys that were asked about, and among the released events. With a census, among the newly parked ones too.
  std::vector<SetAsideRef> heads;
  std::optional<Census> census;
  std::vector<Lane> surveyed;
  std::vector<Chain> chains;     ///< By the entries of their heads.
  std::vector<Lane> unfinished;  ///< Those fetched from that have more.
};

}  // namespace outbox
