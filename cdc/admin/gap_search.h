#pragma once

#include <functional>
#include <optional>
#include <string>

#include "cdc/admin/diagnosis.h"
#include "cdc/admin/init.h"
#include "cdc/record/slot_record.h"

namespace outbox {

/// How `init` looks for events that may have been missed. A gap is thrown as an Error, or reported if the options
/// accept it. Blocks, and changes nothing but the note of a gap in the slot's record.
class GapSearch {
 public:
  /// `record` is the slot's as `init` found it.
  GapSearch(PgConnection& sql, const CaptureConfig& config, const std::optional<SlotRecord>& record,
            const SetupOptions& options, const std::function<void(const std::string&)>& report)
      : sql_(sql),
        config_(config.choosing(options.accept_gap ? TableChoice::some : config.choice)),
        record_(record),
        options_(options),
        report_(report) {}

  [[nodiscard]] Diagnosis examine(const std::optional<Slot>& slot);

  /// After a major upgrade, the application may have written while the new slot was being made.
  void examine_new_slot();

  /// For a slot that had no record until now. True if a gap was accepted.
  [[nodiscard]] bool examine_new_record();

  [[nodiscard]] bool is_after_upgrade() const { return record_ && record_->rows_before_upgrade; }

 private:
  Diagnosis examine_upgrade(const std::optional<Slot>& slot);
  Evidence examine_capture(const std::optional<Slot>& slot);
  std::optional<std::string> missed_rows(const Slot& slot);
  void note(const std::string& gap);
  void report_acceptance(const std::string& gap, std::string_view advice);
  void stop_unless_accepted(const std::string& gap);

  PgConnection& sql_;
  CaptureConfig config_;
  const std::optional<SlotRecord>& record_;
  const SetupOptions& options_;
  const std::function<void(const std::string&)>& report_;
};

}  // namespace outbox
