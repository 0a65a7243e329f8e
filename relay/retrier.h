#pragma once

#include <deque>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/deferral.h"
#include "base/sink.h"
#include "relay/retry_pace.h"

namespace outbox {

/// Decides which deferred events are read back and sent, and when, for the life of one stream. It does no I/O and takes
/// the time as an argument.
///
/// Each route that has events gets a lane, which goes round like this until the route is empty:
///
///     resting ─► (waits for the budget) ─► awaiting a fetch ─► fetching ─► sending ─► again, or resting if refused
///
/// There can be more routes than lanes. A lane that fails is then given up, and a survey of the table finds its route
/// again in its turn.
///
/// Under strict order an event can come with a chain of those that wait behind it. They go one by one in the same
/// round, whatever their own routes. Meanwhile the table shows them to other lanes too, which therefore leave that key
/// alone.
class Retrier {
 public:
  static constexpr std::size_t kMostLanes = 2048;

  /// `stream` tells this retrier's tickets from those of earlier ones, whose outcomes can still arrive.
  explicit Retrier(std::uint16_t stream) : first_ticket_(Ticket{1} << 63U | Ticket{stream} << 47U) {}

  /// When add_work() has something to add. `has_deferred` says whether any event is deferred.
  [[nodiscard]] Instant due(bool has_deferred) const;
  /// Adds to a batch that has its additions, and the receipts of all that has landed. Each call is followed by
  /// absorb(), with null if the batch failed.
  void add_work(DeferredWork& work, bool has_deferred, Instant now);
  void absorb(DeferredAnswer* answer, Instant now);

  /// Whether an event is ready for take().
  [[nodiscard]] bool has_next() const { return !sendable_.empty(); }
  /// Whether the next event, or the one in flight, may make the broker close the channel. Nothing may go with it.
  [[nodiscard]] bool must_go_alone() const;
  /// The event stays in place until it has landed.
  [[nodiscard]] std::pair<Ticket, const Event&> take();

  /// Null unless the ticket is of an event that this retrier has in flight.
  [[nodiscard]] const DeferredEvent* find(Ticket ticket) const;
  /// `is_done` means that its entry is being removed, whatever the verdict.
  void landed(Ticket ticket, Verdict verdict, bool is_done, Instant now);

  /// For a stop: nothing more is read or sent.
  void wind_down();

  [[nodiscard]] std::size_t in_flight() const { return in_flight_.size(); }
  /// When it will have tried all that is worth trying, if nothing changes. Never while it is in the midst of that.
  [[nodiscard]] Instant comes_to_rest() const;
  /// When the oldest event was deferred, as of the last survey.
  [[nodiscard]] std::optional<Timestamp> oldest() const { return oldest_; }

 private:
  struct Lane {
    RetryPace pace;
    std::vector<DeferredEvent> unsent;  ///< Of this round, the oldest last.
    std::size_t in_flight = 0;
    std::size_t confirmed = 0;
    std::size_t refused = 0;
    std::int64_t after_entry = 0;           ///< Spares the database a walk over the entries that were just deleted.
    std::int64_t last_entry = 0;            ///< Of this round.
    std::optional<std::int64_t> rewind_to;  ///< For the next round, since an earlier entry has stopped waiting.
    bool has_more = false;                  ///< Beyond this round.
    bool has_paid = false;                  ///< For this round, out of the budget.
    bool has_passed_over = false;           ///< An invalid event, since the lane last started from its oldest.
    bool is_suspect = false;
  };

  void open_lane(Route route, std::optional<Instant> rest_until);
  void rewind(Route route, std::int64_t after_entry);
  void wake_lanes(Instant now);
  void add_fetches(DeferredWork& work);
  void load(DeferredAnswer& answer);
  void unload(const DeferredEvent& deferred);
  void absorb_fetches(const std::vector<Route>& routes, DeferredAnswer& answer, Instant now);
  void continue_chain(const DeferredEvent& done, Lane& lane);
  void end_chain(OrderingKey key);
  void end_round(Route route, Lane& lane, Instant now);
  void drop_unsent(Lane& lane);
  [[nodiscard]] bool can_fetch() const;
  [[nodiscard]] bool can_survey() const { return lanes_.size() <= kMostLanes / 2; }

  Ticket first_ticket_;
  RetryBudget budget_;
  std::unordered_map<Route, Lane> lanes_;
  std::set<std::pair<Instant, Route>> resting_;
  std::deque<Route> awaiting_budget_;
  std::deque<Route> awaiting_fetch_;
  std::deque<Route> sendable_;
  std::unordered_map<Ticket, DeferredEvent> in_flight_;
  std::unordered_map<OrderingKey, std::vector<DeferredEvent>> chains_;  ///< The oldest last.
  std::unordered_set<OrderingKey>
      ended_chains_;  ///< Since the last batch began, which so lacks some of their receipts.
  std::optional<Ticket> sent_alone_;
  std::size_t loaded_events_ = 0;  ///< Unsent or in flight.
  Bytes loaded_bytes_;
  bool winding_down_ = false;

  Route survey_from_ = 0;
  Instant survey_at_;
  bool missed_a_route_ = false;  ///< Since this pass over the routes began.
  std::optional<Timestamp> oldest_;
  Instant progressed_at_ = Instant::max();

  /// What the running batch carries.
  struct Asked {
    std::vector<Route> added;
    std::vector<Route> fetched;
    std::size_t survey_count = 0;
  };
  std::optional<Asked> asked_;
};

}  // namespace outbox
