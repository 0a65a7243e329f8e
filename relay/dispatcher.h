#pragma once

#include <optional>

#include "base/backoff.h"
#include "base/sink.h"
#include "relay/adjustment_log.h"
#include "relay/culprit_search.h"
#include "relay/pipeline_config.h"
#include "relay/retry_queue.h"
#include "relay/settler.h"

namespace outbox {

/// Decides which event goes to the sink next (dispatcher.cpp), and what follows from each outcome
/// (dispatcher_outcomes.cpp). New events come from the ledger, and those that were set aside from the retry queue.
class Dispatcher {
 public:
  struct Parts {
    const PipelineConfig& config;
    Sink& sink;
    Mapping& mapping;
    Ledger& ledger;
    RetryQueue& retries;
    SetAsideState& aside;
    Settler& settler;
    FloodLog& flood_log;
    Counts& counts;
  };

  explicit Dispatcher(const Parts& parts);

  /// For a new stream. If it `is_unbroken_run`, see Sink::follow().
  void restart(bool is_unbroken_run);
  /// From now on it begins no transaction, unless a later one has been begun. From `hurry_at` on, it defers the events
  /// that other keys have passed in place of waiting for their turn.
  void stop(Instant hurry_at) { hurry_at_ = hurry_at; }
  /// The stop may leave the open transaction unfinished.
  void allow_split() { is_splitting_ = true; }
  [[nodiscard]] bool is_splitting() const { return is_splitting_; }

  /// Before the steps of each turn.
  void begin_turn();
  /// Sends or sets aside up to one event of each kind. False if there was nothing to do.
  bool step(Instant now, Wait& wait);

  void apply(Outcome outcome, Instant now);
  /// At an operator's request.
  void park_held(Ticket ticket);

  /// The new event that is to go next; null if there is none.
  [[nodiscard]] Ledger::Entry* next_in_turn();
  [[nodiscard]] Ledger::Entry* held() { return window_.held() ? parts_.ledger.find(*window_.held()) : nullptr; }
  [[nodiscard]] bool is_holding() const { return window_.held().has_value(); }
  [[nodiscard]] std::size_t in_flight() const { return window_.in_flight() + parts_.retries.in_flight(); }
  /// Whether only the confirms of earlier events of their keys keep many events from going.
  [[nodiscard]] bool waits_for_keys();
  /// Why the events that an operator chose cannot go; empty if they can.
  [[nodiscard]] const std::string& retry_trouble() const { return retry_trouble_.reason(); }
  /// Grows whenever an event that was set aside is dealt with.
  [[nodiscard]] std::uint64_t retries_ended() const { return retries_ended_; }

 private:
  enum class Step { send, wait, done };

  static constexpr const char* kHoldRemedy = "; change the settings, or park such events with --on-invalid park";

  bool send_new(Instant now, Wait& wait);
  bool send_witness(Instant now);
  bool send_retry(Instant now, Wait& wait);
  [[nodiscard]] bool suspects_by_route(Ledger::Entry& entry, Instant now);
  [[nodiscard]] Step examine(Ledger::Entry& entry, Instant now);
  [[nodiscard]] Step examine_key(Ledger::Entry& entry, Instant now);
  [[nodiscard]] Step keep_behind(Ledger::Entry& entry, bool is_unwanted, std::string reason, Instant now);
  [[nodiscard]] const char* reason_to_make_way(const Ledger::Entry& entry, Instant now) const;
  [[nodiscard]] bool sink_takes_more(Instant now);
  void publish(Ledger::Entry& entry, Instant now);
  void publish(Ticket ticket, const Event& event, std::optional<OrderingKey> key, bool is_first_attempt, Instant now);

  void apply_to_new(Ledger::Entry& entry, Outcome outcome, Instant now);
  void apply_to_retry(const RetryQueue::Item& item, const Outcome& outcome, Instant now);
  [[nodiscard]] bool goes_again(const RetryQueue::Item& item, const Outcome& outcome, Instant now);
  [[nodiscard]] std::optional<Placement> dispose_of_retry(const RetryQueue::Item& item, const Outcome& outcome,
                                                          Instant now);
  void count(Verdict verdict, const Event& event);
  [[nodiscard]] Policy policy_for(Verdict verdict, const Event& event);
  [[nodiscard]] Policy policy_for_failure(const Ledger::Entry& entry, Instant now);
  void dispose(Ledger::Entry& entry, Policy policy, Instant now);
  [[nodiscard]] bool excuse(const Ledger::Entry& entry, Instant now);
  void note_drop(const Event& event, const std::string& reason, Instant now);
  Step set_aside(Ledger::Entry& entry, Placement placement, Instant now);
  void release(Ledger::Entry& entry);

  Parts parts_;
  Window window_;
  CulpritSearch culprits_;
  AdjustmentLog adjustment_log_;
  bool is_unbroken_run_ = false;
  bool suspect_waits_ = false;  ///< A new event that has to go alone waits for the retries in flight.

  std::optional<Instant> hurry_at_;  ///< Set once it stops.
  bool is_splitting_ = false;
  Ticket last_begun_ = 0;

  Backoff retry_backoff_;
  Instant retries_resume_at_;
  log::Trouble retry_trouble_;
  std::uint64_t retries_ended_ = 0;
};

}  // namespace outbox
