#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/event.h"
#include "base/key_set.h"

// What passes between the pipeline and the table of deferred events, as part of a store's batch.
namespace outbox {

using Route = std::uint64_t;        ///< The stable_hash() of an exchange and a routing key.
using OrderingKey = std::uint64_t;  ///< That of an aggregate's type and id.

struct DeferredEvent {
  Event event;
  Route route = 0;
  OrderingKey key = 0;
};

struct Deferral : DeferredEvent {
  std::string message_id;
  std::string reason;
  bool was_refused = true;  ///< Otherwise it only waits for its key, and counts as promoted if it need not.
};

struct Tally {
  std::int64_t events = 0;
  std::int64_t bytes = 0;
};

/// The store does these after it has removed the entries that the batch has receipts for. Its answers allow for both.
struct DeferredWork {
  /// The oldest events of one route that wait for no other.
  struct Fetch {
    Route route;
    std::int64_t after_entry;
    std::size_t count;
  };

  /// Whether an event waits for the earlier deferred events of its key, and so cannot be fetched before they are gone.
  bool in_key_order = true;
  std::vector<Deferral> additions;  ///< In commit order. One that is there already is left out.
  std::vector<OrderingKey> keys_to_ask_about;
  bool reload = false;  ///< Make the table agree with in_key_order, and give its keys if that is set.
  bool census = false;
  std::optional<Route> survey_from;  ///< List the routes from this one on, in the store's own order. 0 is the first.
  std::size_t survey_count = 0;
  std::vector<Fetch> fetches;
  Bytes fetch_limit;  ///< For all of them. The event that passes it is the last.

  [[nodiscard]] bool empty() const {
    return additions.empty() && keys_to_ask_about.empty() && !reload && !census && !survey_from && fetches.empty();
  }
};

struct DeferredAnswer {
  struct Promotion {
    Route route = 0;
    std::int64_t entry = 0;
  };

  Tally change;
  std::vector<OrderingKey> free_keys;  ///< Those asked about that have no event left.
  std::vector<Promotion> promoted;     ///< The route of each event that no longer waits for another.
  std::optional<KeySet> keys;
  std::optional<Tally> census;
  std::optional<Timestamp> oldest;  ///< When the oldest event was deferred. It comes with each survey.
  std::vector<Route> surveyed;
  std::vector<DeferredEvent> fetched;
  /// Events that wait behind a fetched one, each key's in order and without a hole. With them a busy key catches up at
  /// the pace of the broker, and not of one batch for each event. They use up what the fetches have left unused.
  std::vector<DeferredEvent> followers;
  std::vector<Route> unfinished;  ///< Those fetched from that have more.
};

}  // namespace outbox
