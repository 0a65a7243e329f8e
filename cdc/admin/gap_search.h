#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cdc/admin/diagnosis.h"
#include "cdc/admin/init.h"
#include "cdc/slot/bookkeeping.h"

namespace outbox {

/// How `init` looks for events that may have been missed. A gap is thrown as an Error, or reported if the options
/// accept it. Blocks, and changes nothing but the note of a break in the slot's record.
class GapSearch {
 public:
  /// `config` has the tables that the slot has served so far, and `record` is the slot's as `init` found it.
  GapSearch(PgConnection& sql, const CaptureConfig& config, const std::optional<SlotRecord>& record,
            const SetupOptions& options, const std::function<void(const std::string&)>& report)
      : sql_(sql), config_(config), record_(record), options_(options), report_(report) {}

  [[nodiscard]] Diagnosis examine(const std::optional<Slot>& slot);

  /// After a major upgrade, the application may have written while the new slot was being made.
  void examine_new_slot();

  [[nodiscard]] bool is_after_upgrade() const { return record_ && record_->rows_when_prepared; }

 private:
  Diagnosis examine_upgrade(const std::optional<Slot>& slot);
  Evidence examine_capture(const std::optional<Slot>& slot);
  std::optional<std::string> missed_rows(const Slot& slot);
  void stop_unless_accepted(const std::string& gap);

  PgConnection& sql_;
  const CaptureConfig& config_;
  const std::optional<SlotRecord>& record_;
  const SetupOptions& options_;
  const std::function<void(const std::string&)>& report_;
};

}  // namespace outbox
