#pragma once

#include <optional>
#include <string>

#include "cdc/catalog/slots.h"

namespace outbox {

/// What `init` finds before it changes anything.
struct Evidence {
  std::optional<Slot> slot;
  bool has_record = false;
  std::optional<std::string> broken_capture;  ///< How the table or the publication differs from the record.
  std::optional<std::string> moved_slot;      ///< How the slot is ahead of its recorded position, if that is a gap.
  bool lacks_publication = false;  ///< The slot uses pgoutput, and its publication does not exist, or once did not.
};

enum class SlotCondition {
  never_made,
  readable,
  moved,        ///< It can be read, but someone has taken it past events.
  gone,         ///< There is a record, but no slot.
  invalidated,  ///< PostgreSQL has removed WAL that it needs.
  orphaned,     ///< pgoutput looks for the publication as of each change, so a new one comes too late for this slot.
};

/// Whether every row so far has entered the stream. If so, history can still fill a gap that a lost slot left.
enum class Coverage { complete, has_holes };

struct Diagnosis {
  SlotCondition slot;
  Coverage coverage;
  std::optional<std::string> gap;  ///< Why events may have been missed. `init` then needs --accept-gap.

  [[nodiscard]] bool keeps_slot() const { return slot == SlotCondition::readable || slot == SlotCondition::moved; }
  [[nodiscard]] bool slot_is_useless() const {
    return slot == SlotCondition::invalidated || slot == SlotCondition::orphaned;
  }
};

[[nodiscard]] Diagnosis diagnose(const std::string& slot_name, const Evidence& evidence);

}  // namespace outbox
