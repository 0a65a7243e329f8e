#pragma once

#include <map>
#include <optional>
#include <set>
#include <unordered_map>
#include <unordered_set>

#include "base/key_set.h"
#include "base/set_aside.h"
#include "base/sink.h"
#include "relay/closing_routes.h"

namespace outbox {

/// The one way out for events that were set aside, whether the relay or `parked retry` has read them back. It gives
/// them out in the order in which they came, and lets none go after an earlier one of its key has failed. It does no
/// I/O.
class RetryQueue {
 public:
  struct Item {
    Event event;
    std::optional<Lane> lane;  ///< What it was fetched for, unless an operator chose it.
    bool is_offer = false;     ///< See Chain. Entries may lie between it and the next item of its key.
    bool is_in_flight = false;
    bool is_suspect = false;
    bool is_cancelled = false;
    int attempts = 0;
    Instant sent_at;

    [[nodiscard]] const SetAsideRef& ref() const { return *event.set_aside; }
  };

  enum class Result {
    done,      ///< Its entry is being removed.
    again,     ///< It goes once more, in its turn.
    unwanted,  ///< It stays, and so do the later events of its key and route.
    failed,    ///< It stays, and so do all the later events of its key.
  };

  /// See Sink::keeps_order(). Unless it `lets_keys_pass`, nothing goes before an event that waits for its key.
  RetryQueue(bool sink_keeps_order, bool lets_keys_pass)
      : sink_keeps_order_(sink_keeps_order), lets_keys_pass_(lets_keys_pass) {}

  /// False if an operator chose it, and it has to stay behind one that has failed.
  bool add(Item item);

  [[nodiscard]] bool has_next() const {
    return !ready_.empty() && (lets_keys_pass_ || behind_.empty() || *ready_.begin() < *behind_.begin());
  }
  /// Whether the next event, or the one in flight, may make the broker close the channel. Nothing may go with it.
  [[nodiscard]] bool must_go_alone() const;
  /// The event stays in place until it has landed.
  [[nodiscard]] std::pair<Ticket, const Event&> take(Instant now);

  /// Null unless the ticket is of an event that this queue has in flight.
  [[nodiscard]] const Item* find(Ticket ticket) const;
  /// Gives the number of later events that stay because of it.
  std::size_t landed(Ticket ticket, Verdict verdict, Result result);

  /// Nothing more of the lane is sent.
  void cancel(Lane lane);
  void cancel_all();
  /// Forgets everything. Tickets are never reused, nor the same as a ledger's.
  void restart();

  /// Whether the key has had an item here since forget_ended(). What was read of it meanwhile may be out of date.
  [[nodiscard]] bool has_had(OrderingKey key) const { return by_key_.contains(key) || ended_.contains(key); }
  void forget_ended() { ended_.clear(); }

  /// The dispatcher tells it of every outcome, and asks it about new events too.
  [[nodiscard]] ClosingRoutes& closing_routes() { return closing_routes_; }

  [[nodiscard]] bool has(Lane lane) const { return by_lane_.contains(lane); }
  [[nodiscard]] std::size_t size() const { return items_.size(); }
  [[nodiscard]] Bytes bytes() const { return bytes_; }
  [[nodiscard]] std::size_t in_flight() const { return in_flight_; }

 private:
  [[nodiscard]] bool goes_alone(const Item& item) const;
  std::size_t leave_behind(Ticket ticket, std::optional<Route> only_route);
  void drop(Ticket ticket);

  bool sink_keeps_order_;
  bool lets_keys_pass_;
  Ticket next_ticket_ = Ticket{1} << 63U;
  std::map<Ticket, Item> items_;
  std::set<Ticket> ready_;
  std::set<Ticket> behind_;  ///< They wait for an earlier item of their key.
  std::unordered_map<OrderingKey, std::set<Ticket>> by_key_;
  std::unordered_map<Lane, std::set<Ticket>> by_lane_;
  std::unordered_set<OrderingKey> ended_;
  KeySet left_behind_;  ///< Keys, and keys with a route, of which no more is taken from an operator.
  ClosingRoutes closing_routes_;
  std::optional<Ticket> sent_alone_;
  std::size_t in_flight_ = 0;
  Bytes bytes_;
};

}  // namespace outbox
