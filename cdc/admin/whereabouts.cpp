#include "cdc/admin/whereabouts.h"

#include "cdc/slot/bookkeeping.h"
#include "cdc/slot/standing.h"
#include "cdc/store/shelf.h"
#include "telemetry/log.h"

namespace outbox {

// The position is read first. An event that is set aside afterwards then shows as unsettled, and never as delivered.
Whereabouts::Whereabouts(PgConnection& sql, const std::string& slot) {
  const auto live = find_slot(sql, slot);
  const auto record = find_position(sql, slot);
  // A slot that is ahead of its record was moved by release 0.1.0, which has settled those events, or else past them.
  const auto standing = standing_of(live ? live->confirmed : Lsn{}, record, {});
  const bool goes_by_record = standing == Standing::in_order || standing == Standing::moved;
  settled_ = goes_by_record ? *record->position : Position{live ? live->confirmed : Lsn{}};

  for (const auto shelf : {Shelf::deferred, Shelf::parked}) {
    const auto count = count_entries(sql, shelf, slot);
    if (!count) {
      knows_shelves_ = false;
      log::warning("this role may not read outbox_relay.{0}, so a settled event may be {0}", name_of(shelf));
    }
    if (count.value_or(0) == 0) continue;
    sql.for_each_row(
        fmt::format("SELECT message_id FROM outbox_relay.{} WHERE slot = {}", name_of(shelf), quote_text(slot)),
        [&](const Result& row) { (shelf == Shelf::parked ? parked_ : deferred_).insert(stable_hash(*row.value(0))); });
  }
}

std::optional<std::string> Whereabouts::shelf_of(const Message& message) const {
  const auto id = stable_hash(log::printable(message.id));
  if (parked_.contains(id)) return name_of(Shelf::parked);
  if (deferred_.contains(id)) return name_of(Shelf::deferred);
  return knows_shelves_ ? std::nullopt : std::optional<std::string>{"unknown"};
}

}  // namespace outbox
