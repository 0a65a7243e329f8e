#include "relay/ledger.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace outbox {
namespace {

/// Counts each value's own size too, so that rows of many NULLs are bounded as well.
std::uint64_t weight_of(const Event& event) {
  std::uint64_t bytes = 0;
  for (const auto& value : event.row.values) bytes += sizeof value + (value ? value->size() : 0);
  return bytes;
}

}  // namespace

Ledger::Ledger(LedgerLimits limits, bool lets_keys_pass, std::function<void(const Event&)> on_retired)
    : limits_(limits), lets_keys_pass_(lets_keys_pass), on_retired_(std::move(on_retired)) {}

void Ledger::add(Event event, const Arrival& arrival) {
  const bool opens = !event.transaction || event.transaction != last_transaction_;
  last_transaction_ = event.transaction;
  if (recent_.contains(event)) {
    if (empty()) pass(event);  // the last connection may have ended before this was recorded
    return;
  }
  entries_.push_back({arrival, next_ticket_++, std::make_shared<const Event>(std::move(event)), opens});
  bytes_ += entries_.back().weight = weight_of(*entries_.back().event);
  if (arrival.key) join_line(entries_.back());
}

void Ledger::add(Lsn checkpoint) {
  // With nothing unsettled before it, the position may move at once. That is what lets an idle slot follow the WAL.
  auto& latest = empty() ? position_.lsn : entries_.back().checkpoint;
  latest = std::max(latest, checkpoint);
}

void Ledger::restart() {
  entries_.clear();
  lines_.clear();
  up_again_.clear();
  bytes_ = behind_ = setting_aside_ = 0;
  // After a restore the old position could lie beyond events that are new.
  position_ = {};
  last_transaction_.reset();
}

Ledger::Entry* Ledger::find(Ticket ticket) {
  if (empty() || ticket < entries_.front().ticket || ticket >= next_ticket_) return nullptr;
  // Tickets are consecutive, so no search is needed.
  return &entries_[ticket - entries_.front().ticket];
}

Ledger::Entry* Ledger::first_waiting() {
  if (empty()) return nullptr;
  if (!up_again_.empty()) return find(*up_again_.begin());
  for (searched_ = std::max(searched_, entries_.front().ticket); searched_ < next_ticket_; ++searched_) {
    if (auto* entry = find(searched_); is_up(*entry)) return entry;
  }
  return nullptr;
}

Ticket Ledger::last_begun() const {
  for (auto index = entries_.size(); index-- > 0;) {
    if (const auto& entry = entries_[index]; entry.sent_at || entry.stage != Stage::waiting) return entry.ticket;
  }
  return 0;
}

void Ledger::move(Entry& entry, Stage stage) {
  invariant(entry.stage != Stage::settled);
  const auto is_in_line = [](Stage each) { return each == Stage::waiting || each == Stage::in_flight; };
  if (entry.key && is_in_line(entry.stage) && !is_in_line(stage)) leave_line(entry);
  if (entry.stage == Stage::waiting) up_again_.erase(entry.ticket);
  if (entry.stage == Stage::setting_aside) --setting_aside_;
  if (stage == Stage::setting_aside) ++setting_aside_;
  entry.stage = stage;
  if (entry.ticket < searched_ && is_up(entry)) up_again_.insert(entry.ticket);
  if (stage == Stage::settled) retire_settled();
}

void Ledger::join_line(Entry& entry) {
  auto& line = lines_[*entry.key];
  entry.before_in_line = std::exchange(line.last, entry.ticket);
  if (line.length++ == 0) return;
  find(entry.before_in_line)->after_in_line = entry.ticket;
  ++behind_;
}

void Ledger::leave_line(Entry& entry) {
  const auto line = lines_.find(*entry.key);
  if (--line->second.length == 0) return void(lines_.erase(line));
  --behind_;
  if (entry.is_behind()) find(entry.before_in_line)->after_in_line = entry.after_in_line;
  if (entry.after_in_line == 0) return void(line->second.last = entry.before_in_line);
  auto& next = *find(entry.after_in_line);
  next.before_in_line = entry.before_in_line;
  if (next.ticket < searched_ && is_up(next)) up_again_.insert(next.ticket);
}

// The slot moves last: a checkpoint is released here and nowhere else, and only from an unbroken run of settled events.
void Ledger::retire_settled() {
  for (; !empty() && entries_.front().stage == Stage::settled; entries_.pop_front()) {
    const auto& entry = entries_.front();
    pass(*entry.event);
    position_.lsn = std::max(position_.lsn, entry.checkpoint);
    bytes_ -= entry.weight;
    recent_.remember(*entry.event, entry.set_aside);
    if (on_retired_) on_retired_(*entry.event);
  }
}

void Ledger::pass(const Event& event) {
  if (const auto& transaction = event.transaction)
    position_.latest = {transaction->commit_lsn, transaction->commit_time, event.ordinal + 1};
}

}  // namespace outbox
