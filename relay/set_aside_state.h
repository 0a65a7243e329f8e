#pragma once

#include <span>
#include <unordered_map>

#include "relay/retrier.h"
#include "relay/set_aside_keys.h"
#include "relay/set_aside_totals.h"

namespace outbox {

/// All that the pipeline knows of the events that are set aside, for the life of one stream. Its questions travel with
/// the writes of a batch, so their answers fit those.
class SetAsideState {
 public:
  /// Whether a new event may go, although its key has unwanted events.
  enum class Way {
    clear,
    unknown,           ///< Unwanted ones are being offered again. Ask again on the next turn.
    blocked,           ///< A queue wants them by now.
    follows_unwanted,  ///< One with its route is unwanted, so that it would be too.
  };

  /// Only a pipeline that `retries` reads the table.
  SetAsideState(SetAsideLimits limits, bool retries, RetryQueue& queue)
      : totals(limits, retries), keys(retries), retrier(queue), retries_(retries) {}

  /// An unwanted event is passed only if its route has returned a message that was sent at `offers_from` or later.
  [[nodiscard]] Way way_for(OrderingKey key, std::span<const Route> unwanted_routes, Route route, Instant offers_from);
  /// For each event that is set aside unsent as unwanted.
  void look_for_binding(Route route, Instant now);
  /// A message with this route that was sent at `sent_at` has been returned, or has not.
  void hear_of(Route route, bool is_unwanted, Instant sent_at) { note(route, {is_unwanted, sent_at}); }

  [[nodiscard]] bool retries() const { return retries_; }

  /// When add_work() has something to add.
  [[nodiscard]] Instant due() const;
  /// Adds to a batch that has all its writes. Each call is followed by absorb(), with null if the batch failed.
  void add_work(SetAsideWork& work, Instant now);
  void absorb(SetAsideAnswer* answer, Instant now);

  /// Whether events would wait if the table could not be read.
  [[nodiscard]] bool is_needed(Instant now) const;
  /// When all that is worth trying will have been tried, if nothing changes.
  [[nodiscard]] Instant comes_to_rest(Instant now) const;

  SetAsideTotals totals;
  SetAsideKeys keys;
  Retrier retrier;

 private:
  struct RouteNews {
    bool is_unwanted = false;
    Instant sent_at;
    bool was_sent = true;  ///< Otherwise the lane was empty.
  };

  void note(Route route, const RouteNews& news);
  [[nodiscard]] bool has_deferred() const { return totals.census().deferred > 0; }
  [[nodiscard]] const RouteNews* news_of(Route route, Instant since) const;

  bool retries_;
  std::unordered_map<Route, RouteNews> news_;
  Instant asked_at_;
};

}  // namespace outbox
