#include "cdc/admin/delivery_state.h"

#include "cdc/catalog/slots.h"
#include "cdc/record/position_record.h"
#include "cdc/store/set_aside.h"
#include "telemetry/log.h"

namespace outbox {

// The position is read first. An event that is set aside afterwards then shows as unsettled, and never as delivered.
DeliveryState::DeliveryState(PgConnection& sql, const std::string& slot) {
  const auto live = find_slot(sql, slot);
  const auto record = find_position(sql, slot);
  const bool goes_by_record = record && record->lineage != Lineage::foreign;
  settled_ = goes_by_record ? record->position : Position{live ? live->confirmed : Lsn{}};
  if (!record) return;

  for (const auto kind : {SetAsideKind::scheduled, SetAsideKind::deferred, SetAsideKind::parked}) {
    sql.for_each_row(
        fmt::format("SELECT message_id FROM outbox_relay.{} WHERE slot = {}", name_of(kind), quote_text(slot)),
        [&](const Result& row) { set_aside_[kind].insert(stable_hash(*row.value(0))); });
  }
}

std::optional<SetAsideKind> DeliveryState::set_aside_as(const std::string& id) const {
  const auto hash = stable_hash(log::printable(id));
  for (const auto& [kind, ids] : set_aside_) {
    if (ids.contains(hash)) return kind;
  }
  return std::nullopt;
}

}  // namespace outbox
