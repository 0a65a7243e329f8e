#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cdc/catalog/slots.h"
#include "cdc/record/stall_record.h"
#include "cdc/store/set_aside.h"

namespace outbox {

struct SlotSummary {
  std::string database;
  std::string name;
  std::optional<Slot> slot;  ///< Nothing if it is gone.
  Bytes history_retains;
  std::optional<Census> set_aside;  ///< Nothing if its record cannot be read.
  std::optional<StallReport> stall;
  std::string problem;  ///< Why no relay can read it, or why its record cannot be read.
  bool has_gap = false;
};

/// Every slot that has a record in any database of the server. Of a database that cannot be asked, it gives the slots
/// that may be a relay's. Blocks; throws Error.
[[nodiscard]] std::vector<SlotSummary> summarise_slots(PgConnection& sql);

}  // namespace outbox
