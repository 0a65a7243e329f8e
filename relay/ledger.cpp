#include "relay/ledger.h"

#include <algorithm>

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

Ledger::Ledger(LedgerLimits limits, std::function<void(const Event&)> on_retired)
    : limits_(limits), on_retired_(std::move(on_retired)) {}

void Ledger::add(Event event, OrderingKey ordering_key) {
  const bool opens = !event.transaction || event.transaction != last_transaction_;
  last_transaction_ = event.transaction;
  if (recent_.contains(event)) {
    if (empty()) pass(event);  // the last connection may have ended before this was recorded
    return;
  }
  bytes_ += weight_of(event);
  entries_.push_back({next_ticket_++, std::move(event), ordering_key, opens});
}

void Ledger::add(Lsn checkpoint) {
  // With nothing unsettled before it, the position may move at once. That is what lets an idle slot follow the WAL.
  auto& latest = empty() ? position_.lsn : entries_.back().checkpoint;
  latest = std::max(latest, checkpoint);
}

void Ledger::restart() {
  entries_.clear();
  bytes_ = 0;
  setting_aside_ = 0;
  // After a restore the old position could lie beyond events that are new.
  position_ = {};
  last_transaction_.reset();
}

Ledger::Entry* Ledger::find(Ticket ticket) {
  if (empty() || ticket < entries_.front().ticket || ticket >= next_ticket_) return nullptr;
  // Tickets are consecutive, so no search is needed.
  return &entries_[ticket - entries_.front().ticket];
}

// waiting_from_ spares a scan over everything in flight for each publish.
Ledger::Entry* Ledger::first_waiting() {
  if (empty()) return nullptr;
  for (waiting_from_ = std::max(waiting_from_, entries_.front().ticket); waiting_from_ < next_ticket_;
       ++waiting_from_) {
    if (auto* entry = find(waiting_from_); entry->stage == Stage::waiting) return entry;
  }
  return nullptr;
}

void Ledger::move(Entry& entry, Stage stage) {
  invariant(entry.stage != Stage::settled);
  const auto sets_aside = [](Stage each) { return each == Stage::parking || each == Stage::deferring; };
  if (sets_aside(entry.stage)) --setting_aside_;
  if (sets_aside(stage)) ++setting_aside_;
  entry.stage = stage;
  if (stage == Stage::waiting) waiting_from_ = std::min(waiting_from_, entry.ticket);
  if (stage == Stage::settled) retire_settled();
}

// The slot moves last: a checkpoint is released here and nowhere else, and only from an unbroken run of settled events.
void Ledger::retire_settled() {
  for (; !empty() && entries_.front().stage == Stage::settled; entries_.pop_front()) {
    const auto& entry = entries_.front();
    pass(entry.event);
    position_.lsn = std::max(position_.lsn, entry.checkpoint);
    bytes_ -= weight_of(entry.event);
    recent_.remember(entry.event, entry.set_aside);
    if (on_retired_) on_retired_(entry.event);
  }
}

void Ledger::pass(const Event& event) {
  if (const auto& transaction = event.transaction)
    position_.latest = {transaction->commit_lsn, transaction->commit_time, event.ordinal + 1};
}

}  // namespace outbox
