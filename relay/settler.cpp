#include "relay/settler.h"

#include <algorithm>

#include "base/key_set.h"

namespace outbox {

/// How long `parked add` may have to wait for the relay to notice it.
constexpr Duration kAskInterval = 500ms;

bool Settler::queue_receipt(const Event& event) {
  // A copy for one queue says nothing of the event's other subscribers.
  if (!parts_.store.cleans_table() || !event.from_table || !event.row.is_traceable || event.queue) return false;
  Receipt receipt{.row_id = parts_.mapping.row_id(event), .row = parts_.mapping.key_values(event)};
  if (receipt.row_id.empty()) return false;
  // An event was set aside in a later commit, which waited for the standbys too. So its own is visible.
  if (event.transaction && !event.set_aside) receipt.xid = event.transaction->xid;
  queued_.receipts.push_back(std::move(receipt));
  return true;
}

void Settler::finished(Ledger::Entry& entry) {
  if (!queue_receipt(*entry.event)) return parts_.ledger.move(entry, Ledger::Stage::settled);
  parts_.ledger.move(entry, Ledger::Stage::cleaning);
  queued_.cleaning.push_back(entry.ticket);
}

void Settler::note_drop(const Event& event, std::string reason) {
  queued_.drops.push_back({parts_.mapping.message_id(event), std::move(reason), event.transaction, event.ordinal});
}

void Settler::dropped(Ledger::Entry& entry, std::string reason, bool cleans_up) {
  note_drop(*entry.event, std::move(reason));
  if (cleans_up) queue_receipt(*entry.event);
  parts_.ledger.move(entry, Ledger::Stage::cleaning);
  queued_.cleaning.push_back(entry.ticket);
}

void Settler::set_aside(Ledger::Entry& entry, Placement placement) {
  const auto& event = *entry.event;
  Addition addition{.event = entry.event,
                    .message_id = parts_.mapping.message_id(event),
                    .reason = entry.reason,
                    .placement = placement,
                    .route = parts_.mapping.route(event),
                    .key = entry.key,
                    .due_at = placement.kind == SetAsideKind::scheduled ? entry.due_at : std::nullopt,
                    .was_refused = entry.refusal.has_value()};
  if (event.set_aside) remove(event);  // a parked one that is not due yet
  parts_.aside.totals.admit(addition);
  parts_.aside.keys.admit(addition);
  parts_.ledger.move(entry, Ledger::Stage::setting_aside);
  queued_.additions.emplace_back(entry.ticket, std::move(addition));
}

void Settler::finished(const Event& stored) {
  queue_receipt(stored);
  if (!stored.queue) remove(stored);
}

void Settler::revise(const Event& stored, Placement placement, std::string reason, Instant now) {
  const auto& was = *stored.set_aside;
  if (placement == was.placement && stable_hash(log::printable(reason)) == was.reason_hash) return;
  if (placement.kind == SetAsideKind::parked) {
    ++parts_.counts.parked;
    parts_.flood_log.note("parked", parts_.mapping.message_id(stored), reason, now);
  }
  parts_.aside.keys.admit(queued_.revisions.emplace_back(Revision{was, placement, std::move(reason)}));
}

void Settler::submit(const Ledger::Entry* held, Instant now, Wait& wait) {
  if (busy_) return;
  const auto questions = std::min(parts_.aside.due(), held == nullptr ? Instant::max() : ask_at_);
  if (const auto due = std::max(queued_.empty() ? questions : Instant{}, retry_at_); now < due) return wait.until(due);

  writing_ = std::exchange(queued_, {});
  StoreBatch batch{writing_.receipts,
                   {.removals = writing_.removals, .drops = writing_.drops, .revisions = writing_.revisions}};
  std::ranges::sort(writing_.additions, {}, [](const auto& each) { return each.first; });  // refusals come in any order
  for (const auto& each : writing_.additions) batch.set_aside.additions.push_back(each.second);
  // A held event has no other way to the database, so the operator's request is polled.
  if (held != nullptr && now >= ask_at_) {
    asked_about_ = held->ticket;
    batch.held_id = parts_.mapping.message_id(*held->event);
    ask_at_ = now + kAskInterval;
  }
  parts_.aside.add_work(batch.set_aside, now);
  parts_.store.begin(std::move(batch));
  busy_ = true;
}

std::optional<Ticket> Settler::collect(Instant now) {
  auto result = busy_ ? parts_.store.poll() : std::nullopt;
  if (!result) return std::nullopt;
  busy_ = false;
  const auto asked_about = std::exchange(asked_about_, {});
  parts_.aside.absorb(result->failure ? nullptr : &result->set_aside, now);
  if (result->failure) {
    try_again(*result->failure, now);
    return std::nullopt;
  }

  backoff_.reset();
  if (trouble_.clear()) log::info("writes to the database succeed again");
  const auto written = std::exchange(writing_, {});
  for (const auto ticket : written.cleaning) parts_.ledger.move(*parts_.ledger.find(ticket), Ledger::Stage::settled);
  for (const auto& [ticket, addition] : written.additions) settle(ticket, addition, now);
  return result->park_requested ? asked_about : std::nullopt;
}

// Every failure is tried again. The events are delivered or refused already, so stopping would only repeat them.
void Settler::try_again(const Error& failure, Instant now) {
  const auto put_back = [&](auto list) {
    (queued_.*list).insert((queued_.*list).begin(), (writing_.*list).begin(), (writing_.*list).end());
  };
  put_back(&Writes::cleaning);
  put_back(&Writes::receipts);
  put_back(&Writes::removals);
  put_back(&Writes::drops);
  put_back(&Writes::revisions);
  put_back(&Writes::additions);
  writing_ = {};
  retry_at_ = now + backoff_.next();
  // A question that nothing waits for is no trouble.
  if (!idle() || parts_.aside.is_needed(now))
    trouble_.report(fmt::format("the slot waits for a write to the database: {}", failure.what()));
}

void Settler::settle(Ticket ticket, const Addition& addition, Instant now) {
  auto& counts = parts_.counts;
  if (addition.placement.kind == SetAsideKind::scheduled) {
    ++counts.scheduled;
  } else {
    const bool is_parked = addition.placement.kind == SetAsideKind::parked;
    ++(is_parked ? counts.parked : counts.deferred);
    parts_.flood_log.note(is_parked ? "parked" : "deferred", addition.message_id, addition.reason, now);
  }
  auto& entry = *parts_.ledger.find(ticket);
  entry.set_aside = true;
  parts_.ledger.move(entry, Ledger::Stage::settled);
}

}  // namespace outbox
