#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cdc/slot/capture.h"

// pg_upgrade refuses a slot that has any transaction left to decode. History always has, and so has the live slot,
// whose relay records its position after each advance. The upgrade then changes the catalog rows by which the relay
// notices a gap. So the record is set aside while nothing is undelivered, and `init` renews it afterwards. Both
// functions block and throw Error.
namespace outbox {

/// Drops history, and moves the slot to the end of the WAL or drops it too. Tells `report` of each step. Refuses, with
/// nothing changed, while events are undelivered. Safe to repeat.
void prepare_major_upgrade(PgConnection& sql, const CaptureConfig& config, bool drop_slots,
                           const std::function<void(const std::string&)>& report);

/// For a slot that was prepared: says so if the table has gained more rows since than the slot holds. Its position is
/// no evidence, because an upgrade changes that too.
[[nodiscard]] std::optional<std::string> rows_since_preparation(PgConnection& sql, const CaptureConfig& config,
                                                                const SlotRecord& record);

}  // namespace outbox
