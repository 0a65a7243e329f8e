#include "relay/settler.h"

#include "base/text.h"

namespace outbox {

using Stage = Ledger::Stage;

/// How long `parked add` may have to wait for the relay to notice it.
constexpr Duration kAskInterval = 500ms;

Settler::Settler(Store& store, Ledger& ledger, Mapping& mapping, Counts& counts)
    : store_(store), ledger_(ledger), mapping_(mapping), counts_(counts) {}

void Settler::confirmed(Ledger::Entry& entry) {
  // Usually there is nothing to write, and the confirm itself settles the event.
  if (!(store_.cleans_table() && entry.event.from_table) && !entry.event.parked_entry)
    return ledger_.move(entry, Stage::settled);
  ledger_.move(entry, Stage::cleaning);
  queued_.push_back(entry.ticket);
}

void Settler::park(Ledger::Entry& entry) {
  if (entry.event.parked_entry) return settle_as_parked(entry);  // a retry that failed leaves its entry as it is
  ledger_.move(entry, Stage::parking);
  queued_.push_back(entry.ticket);
}

Receipt Settler::receipt_for(const Event& event) {
  Receipt receipt{.parked_entry = event.parked_entry};
  if (store_.cleans_table() && event.from_table) receipt.row_id = mapping_.row_id(event);
  // A parked event's transaction became visible long ago, and its xid was not kept.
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
  if (held != nullptr) add_request(*held, now, batch);
  store_.begin(std::move(batch));
  busy_ = true;
}

// A held event has no other way to the database, so the operator's request is polled, and only while one is held.
void Settler::add_request(const Ledger::Entry& held, Instant now, StoreBatch& batch) {
  if (request_ == Request::granted && requested_ == held.ticket) {
    request_ = Request::parking;
    batch.parkings.push_back({held.event, mapping_.message_id(held.event), held.reason});
  } else if (now >= ask_at_) {
    request_ = Request::asking;
    requested_ = held.ticket;
    batch.held_id = mapping_.message_id(held.event);
  } else {
    return;
  }
  ask_at_ = now + kAskInterval;
}

std::optional<Ticket> Settler::collect(Instant now) {
  const auto result = busy_ ? store_.poll() : std::nullopt;
  if (!result) return std::nullopt;
  busy_ = false;
  const auto written = std::exchange(writing_, {});
  const bool was_parking = request_ == Request::parking;
  if (request_ != Request::granted) request_ = result->park_requested ? Request::granted : Request::none;

  // Every failure is tried again. The events are delivered or refused already, so stopping would only repeat them.
  if (result->failure) {
    queued_.insert(queued_.begin(), written.begin(), written.end());
    retry_at_ = now + backoff_.next();
    // A role that may not even ask for requests is no trouble: nothing waits for the answer.
    if (!written.empty() || was_parking)
      trouble_.report(fmt::format("the slot waits for a write to the database: {}", result->failure->what()));
    return std::nullopt;
  }
  backoff_.reset();
  // Asking again after a parking that failed succeeds, but is no sign that the parking will.
  if (!result->park_requested && trouble_.clear() && !written.empty())
    log::info("writes to the database succeed again");
  for (const auto ticket : written) settle(ticket);
  if (result->park_requested) ask_at_ = now;  // the operator is waiting
  return was_parking ? std::optional{requested_} : std::nullopt;
}

void Settler::settle(Ticket ticket) {
  if (auto* entry = ledger_.find(ticket))
    entry->stage == Stage::parking ? settle_as_parked(*entry) : ledger_.move(*entry, Stage::settled);
}

void Settler::settle_as_parked(Ledger::Entry& entry) {
  ++counts_.parked;
  const auto id = mapping_.message_id(entry.event);
  log::about(id, log::Level::warning, "{} message {}: {}",
             entry.event.parked_entry ? "could not deliver parked" : "parked", shell_word(id), entry.reason);
  entry.parked = true;
  ledger_.move(entry, Stage::settled);
}

}  // namespace outbox
