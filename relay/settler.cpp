#include "relay/settler.h"

#include <algorithm>

namespace outbox {

/// How long `parked add` may have to wait for the relay to notice it.
constexpr Duration kAskInterval = 500ms;

void Settler::finished(Ledger::Entry& entry) {
  const auto& event = entry.event;
  // Usually there is nothing to write. And a copy for one queue says nothing of the event's other subscribers.
  const bool leaves_traces = (parts_.store.cleans_table() && event.from_table) || event.set_aside;
  if (!leaves_traces || event.queue) return parts_.ledger.move(entry, Ledger::Stage::settled);
  parts_.ledger.move(entry, Ledger::Stage::cleaning);
  queued_.push_back(entry.ticket);
}

void Settler::park(Ledger::Entry& entry, Instant now) {
  if (entry.event.set_aside) return settle_as_parked(entry, now);  // a retry that failed leaves its entry as it is
  parts_.ledger.move(entry, Ledger::Stage::parking);
  queued_.push_back(entry.ticket);
}

void Settler::defer(Ledger::Entry& entry) {
  parts_.summary.admit(entry.event, entry.ordering_key);
  parts_.ledger.move(entry, Ledger::Stage::deferring);
  queued_.push_back(entry.ticket);
}

void Settler::finished(const DeferredEvent& deferred) {
  removals_.receipts.push_back(receipt_for(deferred.event));
  parts_.summary.note_removal(deferred.key);
}

void Settler::park(const DeferredEvent& deferred, std::string reason) {
  removals_.parkings.push_back({deferred.event, parts_.mapping.message_id(deferred.event), std::move(reason)});
  drop(deferred);
}

void Settler::drop(const DeferredEvent& deferred) {
  removals_.receipts.push_back({.set_aside = deferred.event.set_aside});
  parts_.summary.note_removal(deferred.key);
}

Receipt Settler::receipt_for(const Event& event) {
  Receipt receipt{.set_aside = event.set_aside};
  if (parts_.store.cleans_table() && event.from_table && event.row.is_traceable) {
    receipt.row_id = parts_.mapping.row_id(event);
    receipt.row = parts_.mapping.key_values(event);
  }
  // An event was set aside in a later commit, which waited for the standbys too. So its own is visible.
  if (event.transaction && !event.set_aside) receipt.xid = event.transaction->xid;
  return receipt;
}

Instant Settler::due(bool is_holding) const {
  if (!queued_.empty() || !removals_.receipts.empty()) return retry_at_;
  const auto questions = std::min(parts_.summary.due(), parts_.retrier.due(parts_.summary.count() > 0));
  return std::min(std::max(questions, retry_at_), is_holding ? ask_at_ : Instant::max());
}

void Settler::submit(const Ledger::Entry* held, Instant now, Wait& wait) {
  if (busy_) return;
  if (const auto when = due(held != nullptr); now < when) return wait.until(when);

  removing_ = std::exchange(removals_, {});
  StoreBatch batch{removing_.receipts, removing_.parkings};
  add_queued(batch);
  if (held != nullptr) add_request(*held, now, batch);
  parts_.summary.add_work(batch.deferred, now);
  parts_.retrier.add_work(batch.deferred, parts_.summary.count() > 0, now);
  parts_.store.begin(std::move(batch));
  busy_ = true;
}

void Settler::add_queued(StoreBatch& batch) {
  auto& mapping = parts_.mapping;
  std::ranges::sort(queued_);  // refusals arrive in any order
  for (const auto ticket : std::exchange(queued_, {})) {
    const auto* entry = parts_.ledger.find(ticket);
    if (entry == nullptr) continue;  // from before a restart
    writing_.push_back(ticket);
    const auto& event = entry->event;
    if (entry->stage == Ledger::Stage::cleaning) {
      batch.receipts.push_back(receipt_for(event));
    } else if (entry->stage == Ledger::Stage::parking) {
      batch.parkings.push_back({event, mapping.message_id(event), entry->reason});
    } else {
      batch.deferred.additions.push_back({{event, mapping.route(event), mapping.ordering_key(event)},
                                          mapping.message_id(event),
                                          entry->reason,
                                          entry->refusal.has_value()});
    }
  }
}

// A held event has no other way to the database, so the operator's request is polled, and only while one is held.
void Settler::add_request(const Ledger::Entry& held, Instant now, StoreBatch& batch) {
  if (request_ == Request::granted && requested_ == held.ticket) {
    request_ = Request::parking;
    batch.parkings.push_back({held.event, parts_.mapping.message_id(held.event), held.reason});
  } else if (now >= ask_at_) {
    request_ = Request::asking;
    requested_ = held.ticket;
    batch.held_id = parts_.mapping.message_id(held.event);
  } else {
    return;
  }
  ask_at_ = now + kAskInterval;
}

std::optional<Ticket> Settler::collect(Instant now) {
  auto result = busy_ ? parts_.store.poll() : std::nullopt;
  if (!result) return std::nullopt;
  busy_ = false;
  const bool was_parking = request_ == Request::parking;
  if (request_ != Request::granted) request_ = result->park_requested ? Request::granted : Request::none;
  // A role that may not even ask for requests is no trouble: nothing waits for the answer.
  const bool is_awaited = !idle() || was_parking || !parts_.summary.is_loaded() || parts_.summary.count() > 0;
  auto* answer = result->failure ? nullptr : &result->deferred;
  parts_.summary.absorb(answer, now);
  parts_.retrier.absorb(answer, now);
  if (result->failure) {
    try_again(*result->failure, is_awaited, now);
    return std::nullopt;
  }

  backoff_.reset();
  // Asking again after a parking that failed succeeds, but is no sign that the parking will.
  if (!result->park_requested && trouble_.clear() && is_awaited) log::info("writes to the database succeed again");
  for (const auto ticket : std::exchange(writing_, {})) settle(ticket, now);
  for (const auto& parking : std::exchange(removing_, {}).parkings) {
    ++parts_.counts.parked;
    parts_.flood_log.note("parked", parking.message_id, parking.reason, now);
  }
  if (result->park_requested) ask_at_ = now;  // the operator is waiting
  return was_parking ? std::optional{requested_} : std::nullopt;
}

// Every failure is tried again. The events are delivered or refused already, so stopping would only repeat them.
void Settler::try_again(const Error& failure, bool is_awaited, Instant now) {
  const auto put_back = [](auto& queue, auto& taken) {
    queue.insert(queue.begin(), taken.begin(), taken.end());
    taken.clear();
  };
  put_back(queued_, writing_);
  put_back(removals_.receipts, removing_.receipts);
  put_back(removals_.parkings, removing_.parkings);
  retry_at_ = now + backoff_.next();
  if (is_awaited) trouble_.report(fmt::format("the slot waits for a write to the database: {}", failure.what()));
}

void Settler::settle(Ticket ticket, Instant now) {
  auto* entry = parts_.ledger.find(ticket);
  if (entry == nullptr) return;
  if (entry->stage == Ledger::Stage::parking) return settle_as_parked(*entry, now);
  if (entry->stage == Ledger::Stage::deferring) {
    ++parts_.counts.deferred;
    parts_.flood_log.note("deferred", parts_.mapping.message_id(entry->event), entry->reason, now);
    entry->set_aside = true;
  }
  parts_.ledger.move(*entry, Ledger::Stage::settled);
}

void Settler::settle_as_parked(Ledger::Entry& entry, Instant now) {
  ++parts_.counts.parked;
  const auto& set_aside = entry.event.set_aside;
  const auto* again = set_aside && set_aside->kind == SetAsideKind::deferred ? "could not deliver deferred"
                                                                             : "could not deliver parked";
  parts_.flood_log.note(set_aside ? again : "parked", parts_.mapping.message_id(entry.event), entry.reason, now);
  entry.set_aside = true;
  parts_.ledger.move(entry, Ledger::Stage::settled);
}

}  // namespace outbox
