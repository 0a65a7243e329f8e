#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <string>

#include "base/deferral.h"
#include "base/event.h"
#include "base/position.h"
#include "base/sink.h"
#include "relay/recently_settled.h"

namespace outbox {

struct LedgerLimits {
  std::size_t events = 8192;
  Bytes bytes = mebibytes(8);  ///< Can be exceeded by one event, so that no event is too large to pass.
};

/// The one owner of unsettled events, and of the position that PostgreSQL may hear. That position is only ever a
/// checkpoint with no unsettled event before it.
class Ledger {
 public:
  enum class Stage { waiting, in_flight, cleaning, parking, deferring, settled };

  struct Entry {
    Ticket ticket;
    Event event;
    OrderingKey ordering_key;
    bool opens_transaction;
    Stage stage = Stage::waiting;
    bool attempted = false;
    bool set_aside = false;
    std::optional<Verdict> refusal;  ///< Why the last attempt failed, if it was refused.
    std::string reason;
    Lsn checkpoint;  ///< The last one between this event and the next.
  };

  /// `on_retired` hears of each event, in order, once it and all before it are settled.
  explicit Ledger(LedgerLimits limits, std::function<void(const Event&)> on_retired = {});

  [[nodiscard]] bool has_room() const { return entries_.size() < limits_.events && bytes_ < limits_.bytes.count; }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  /// Whether an event is on its way to the table of parked or deferred events.
  [[nodiscard]] bool is_setting_aside() const { return setting_aside_ > 0; }
  [[nodiscard]] const Position& position() const { return position_; }

  /// Leaves out an event that was already settled before a restart().
  void add(Event event, OrderingKey ordering_key);
  void add(Lsn checkpoint);

  /// For a new source connection, which hands out again whatever the slot has not passed. Forgets the unsettled
  /// events and the position. Tickets are never reused.
  void restart();
  /// After this, add() leaves nothing out that was settled before.
  void forget_settled() { recent_ = {}; }

  /// These give null if there is no such entry. An entry stays in place until it is retired.
  [[nodiscard]] Entry* find(Ticket ticket);
  [[nodiscard]] Entry* first_waiting();
  [[nodiscard]] const Entry* oldest() const { return empty() ? nullptr : &entries_.front(); }

  /// The only way to change a stage. Settling may retire the entry.
  void move(Entry& entry, Stage stage);

 private:
  void retire_settled();
  void pass(const Event& event);

  LedgerLimits limits_;
  std::function<void(const Event&)> on_retired_;
  std::deque<Entry> entries_;
  Ticket next_ticket_ = 1;
  Ticket waiting_from_ = 1;  ///< No earlier entry is waiting.
  std::uint64_t bytes_ = 0;
  std::size_t setting_aside_ = 0;
  Position position_;
  std::optional<Transaction> last_transaction_;
  RecentlySettled recent_;
};

}  // namespace outbox
