#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <unordered_map>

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
///
/// The entries of one ordering key that are waiting or in flight form a line.
class Ledger {
 public:
  enum class Stage { waiting, in_flight, cleaning, setting_aside, settled };

  /// What is known of an event when it is read.
  struct Arrival {
    std::optional<OrderingKey> key;
    std::optional<Timestamp> due_at;  ///< Set if it must not be sent yet.
    Instant read_at;
  };

  struct Entry : Arrival {
    Ticket ticket = 0;
    std::shared_ptr<const Event> event;  ///< Shared with the store, which would otherwise need a copy.
    bool opens_transaction = false;
    Stage stage = Stage::waiting;
    std::optional<Instant> sent_at;  ///< Of the last attempt.
    bool set_aside = false;
    std::optional<Verdict> refusal;  ///< Why the last attempt failed, if it was refused.
    std::string reason;
    bool is_refusal_lasting = false;     ///< As in Outcome.
    bool lacks_room = false;             ///< It is held only because nothing more may be set aside.
    std::optional<Instant> offers_from;  ///< The unwanted events of its key must have been returned since then.
    std::uint64_t weight = 0;            ///< What it counts for towards LedgerLimits::bytes.
    Ticket before_in_line = 0;
    Ticket after_in_line = 0;
    Lsn checkpoint;  ///< The last one between this event and the next.

    [[nodiscard]] bool is_behind() const { return before_in_line != 0; }
  };

  /// `on_retired` hears of each event, in order, once it and all before it are settled.
  explicit Ledger(LedgerLimits limits, bool lets_keys_pass = false, std::function<void(const Event&)> on_retired = {});

  [[nodiscard]] bool has_room() const { return entries_.size() < limits_.events && bytes_ < limits_.bytes.count; }
  [[nodiscard]] bool empty() const { return entries_.empty(); }
  [[nodiscard]] std::size_t size() const { return entries_.size(); }
  [[nodiscard]] bool is_setting_aside() const { return setting_aside_ > 0; }
  [[nodiscard]] const Position& position() const { return position_; }
  [[nodiscard]] bool lets_keys_pass() const { return lets_keys_pass_; }
  [[nodiscard]] std::size_t line_length(OrderingKey key) const { return lines_.at(key).length; }
  /// How many entries are not the first of their line.
  [[nodiscard]] std::size_t behind() const { return behind_; }

  /// Leaves out an event that was already settled before a restart().
  void add(Event event, const Arrival& arrival);
  void add(Lsn checkpoint);

  /// For a new source connection, which hands out again whatever the slot has not passed. Forgets the unsettled
  /// events and the position. Tickets are never reused.
  void restart();
  /// After this, add() leaves nothing out that was settled before.
  void forget_settled() { recent_ = {}; }

  /// These give null if there is no such entry. An entry stays in place until it is retired.
  [[nodiscard]] Entry* find(Ticket ticket);
  /// If it lets keys pass, those that are behind in their lines do not count.
  [[nodiscard]] Entry* first_waiting();
  [[nodiscard]] const Entry* oldest() const { return empty() ? nullptr : &entries_.front(); }
  [[nodiscard]] Ticket newest_ticket() const { return next_ticket_ - 1; }
  /// Of the last entry that may have left, or 0. It takes a search.
  [[nodiscard]] Ticket last_begun() const;

  /// The only way to change a stage. Settling may retire the entry.
  void move(Entry& entry, Stage stage);

 private:
  struct Line {
    Ticket last = 0;
    std::size_t length = 0;
  };

  [[nodiscard]] bool is_up(const Entry& entry) const {
    return entry.stage == Stage::waiting && !(lets_keys_pass_ && entry.is_behind());
  }
  void join_line(Entry& entry);
  void leave_line(Entry& entry);
  void retire_settled();
  void pass(const Event& event);

  LedgerLimits limits_;
  bool lets_keys_pass_;
  std::function<void(const Event&)> on_retired_;
  std::deque<Entry> entries_;
  std::unordered_map<OrderingKey, Line> lines_;
  Ticket next_ticket_ = 1;
  Ticket searched_ = 1;        ///< first_waiting() has looked at the entries before this one.
  std::set<Ticket> up_again_;  ///< Those among them that it has to give now.
  std::uint64_t bytes_ = 0;
  std::size_t behind_ = 0;
  std::size_t setting_aside_ = 0;
  Position position_;
  std::optional<Transaction> last_transaction_;
  RecentlySettled recent_;
};

}  // namespace outbox
