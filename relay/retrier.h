#pragma once

#include <deque>
#include <set>
#include <unordered_map>

#include "base/set_aside.h"
#include "relay/retry_pace.h"
#include "relay/retry_queue.h"

namespace outbox {

/// Decides which deferred events are read back into a RetryQueue, and when, for the life of one stream. It does no I/O
/// and takes the time as an argument.
///
/// Each lane that has events goes round like this until it is empty:
///
///     resting ─► awaiting the budget ─► awaiting a fetch ─► in a round ─► again, or resting if refused
///
/// The table can have more lanes than are kept here. One that fails is then given up, and a survey of the table finds
/// it again in its turn.
class Retrier {
 public:
  static constexpr std::size_t kMostLanes = 2048;

  /// What became of an item of the queue.
  struct Landing {
    Lane fetched_for;
    SetAsideRef ref;
    bool is_offer;
    Verdict verdict;
    bool has_moved;           ///< Its entry is leaving its lane.
    bool is_lasting = false;  ///< As in Outcome.
  };

  explicit Retrier(RetryQueue& queue) : queue_(&queue) {}

  /// When add_work() has something to add. `has_deferred` says whether any event is deferred.
  [[nodiscard]] Instant due(bool has_deferred) const;
  /// Adds to a batch that has all its writes. Each call is followed by absorb(), with null if the batch failed.
  void add_work(SetAsideWork& work, bool has_deferred, Instant now);
  /// Gives the lanes that were found empty.
  std::vector<Lane> absorb(SetAsideAnswer* answer, Instant now);

  /// After the queue has heard of it. Not for an item that goes again.
  void landed(const Landing& landing, Instant now);

  /// Has the lane's oldest event tried without a pause, unless a round is under way.
  void hurry(Lane lane);

  /// For a stop: nothing more is read.
  void wind_down() { winding_down_ = true; }
  [[nodiscard]] bool is_winding_down() const { return winding_down_; }

  [[nodiscard]] bool is_busy() const;
  /// When it will have tried all that is worth trying, if nothing changes.
  [[nodiscard]] Instant comes_to_rest() const;

 private:
  struct State {
    RetryPace pace;
    std::optional<Instant> rests_until;
    bool awaits_budget = false;
    std::size_t moved = 0;  ///< In this round.
    std::size_t refused = 0;
    Duration least_pause{};                 ///< After this round.
    std::int64_t after_entry = 0;           ///< Spares the database a walk over the entries that were just deleted.
    std::int64_t last_entry = 0;            ///< Of this round.
    std::optional<std::int64_t> rewind_to;  ///< For the next round, since an earlier entry has stopped waiting.
    bool has_more = false;                  ///< Beyond this round.
    bool has_paid = false;                  ///< For this round, out of the budget.
    bool has_passed_over = false;           ///< An event, since the lane last started from its oldest.
    bool is_doubtful = false;               ///< Its next attempt may well fail, so no followers are read with it.
  };

  /// What the running batch carries.
  struct Asked {
    std::vector<Lane> refused;
    std::vector<Lane> fetched;
    std::size_t survey_count = 0;
  };

  void open_lane(Lane lane, std::optional<Instant> rest_until);
  void rest(Lane lane, Instant until);
  void rewind(Lane lane, std::int64_t after_entry);
  void wake_lanes(Instant now);
  void add_fetches(SetAsideWork& work);
  void load(Chain& chain);
  std::vector<Lane> absorb_fetches(const std::vector<Lane>& lanes, SetAsideAnswer& answer, Instant now);
  void absorb_survey(const std::vector<Lane>& lanes, std::size_t asked_for, Instant now);
  void settle_payment(State& state, const Landing& landing);
  void end_round(Lane lane, State& state, Instant now);
  [[nodiscard]] bool can_fetch() const;
  [[nodiscard]] bool can_survey() const { return lanes_.size() <= kMostLanes / 2; }

  RetryQueue* queue_;
  RetryBudget budget_;
  std::unordered_map<Lane, State> lanes_;
  std::set<std::pair<Instant, Lane>> resting_;
  std::deque<Lane> awaiting_budget_;
  std::deque<Lane> awaiting_fetch_;
  bool winding_down_ = false;

  Lane survey_from_ = 0;
  Instant survey_at_;
  bool missed_a_lane_ = false;  ///< Since this pass over the lanes began.
  Instant progressed_at_ = Instant::max();
  std::optional<Asked> asked_;
};

}  // namespace outbox
