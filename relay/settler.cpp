#include "relay/settler.h"

#include "base/text.h"

namespace outbox {

using Stage = Ledger::Stage;

Settler::Settler(Store& store, Ledger& ledger, Mapping& mapping, Counts& counts, bool clean_table)
    : store_(store), ledger_(ledger), mapping_(mapping), counts_(counts), clean_table_(clean_table) {}

void Settler::confirmed(Ledger::Entry& entry) {
  if (!(clean_table_ && entry.event.from_table) && !entry.event.parked_entry)
    return ledger_.move(entry, Stage::settled);
  ledger_.move(entry, Stage::cleaning);
  queued_.push_back(entry.ticket);
}

void Settler::park(Ledger::Entry& entry) {
  ledger_.move(entry, Stage::parking);
  queued_.push_back(entry.ticket);
}

Receipt Settler::receipt_for(const Event& event) {
  Receipt receipt{.parked_entry = event.parked_entry};
  if (clean_table_ && event.from_table) receipt.row_id = mapping_.row_id(event);
  if (event.transaction && !event.parked_entry) receipt.xid = event.transaction->xid;
  return receipt;
}

void Settler::submit(const Ledger::Entry* held, Instant now, Wait& wait) {
  if (busy_ || (queued_.empty() && held == nullptr)) return;
  if (const auto due = queued_.empty() ? ask_at_ : retry_at_; now < due) return wait.until(due);

  StoreBatch batch;
  for (const auto ticket : std::exchange(queued_, {})) {
    const auto* entry = ledger_.find(ticket);
    if (entry == nullptr) continue;  // from before a restart
    writing_.push_back(ticket);
    if (entry->stage == Stage::cleaning) {
      batch.receipts.push_back(receipt_for(entry->event));
    } else {
      batch.parkings.push_back({entry->event, mapping_.message_id(entry->event), entry->reason});
    }
  }
  asked_about_.reset();
  if (held != nullptr && now >= ask_at_) {
    batch.held_id = mapping_.message_id(held->event);
    asked_about_ = held->ticket;
    ask_at_ = now + 500ms;
  }
  store_.begin(std::move(batch));
  busy_ = true;
}

std::optional<Ticket> Settler::collect(Instant now) {
  const auto result = busy_ ? store_.poll() : std::nullopt;
  if (!result) return std::nullopt;
  busy_ = false;
  const auto written = std::exchange(writing_, {});
  if (result->failure) {
    queued_.insert(queued_.begin(), written.begin(), written.end());
    retry_at_ = now + backoff_.next();
    if (!written.empty())
      trouble_.report(fmt::format("the slot waits for a write to the database: {}", result->failure->what()));
    return std::nullopt;
  }
  backoff_.reset();
  if (trouble_.clear()) log::info("writes to the database succeed again");
  for (const auto ticket : written) settle(ticket);
  return result->park_held ? asked_about_ : std::nullopt;
}

void Settler::settle(Ticket ticket) {
  auto* entry = ledger_.find(ticket);
  if (entry == nullptr) return;
  if (entry->stage == Stage::parking) {
    ++counts_.parked;
    log::warning("parked message {}: {}", shell_word(mapping_.message_id(entry->event)), entry->reason);
  }
  ledger_.move(*entry, Stage::settled);
}

}  // namespace outbox
