#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "cdc/catalog/slots.h"
#include "cdc/record/stall_record.h"
#include "cdc/store/slot_cleanup.h"
#include "telemetry/log.h"
#include "telemetry/metrics.h"

namespace outbox {

/// What the active relay does at each check, beside delivering. A chore that fails is a warning and is tried again.
class Chores {
 public:
  Chores(const CaptureConfig& capture, std::shared_ptr<const Capture> streamed, CleanupConfig cleanup, Bytes history,
         std::function<void(const SlotFigures&)> observer);

  /// Throws Error only if the connection broke.
  void perform(PgConnection& sql, const Slot& slot, const Stall& stall);

 private:
  struct Round {
    PgConnection& sql;
    const Slot& slot;
    const Stall& stall;
  };

  struct Chore {
    std::string_view task;  ///< Follows "cannot".
    void (Chores::*work)(const Round&);
    bool is_wanted = true;
    int period = 1;  ///< In rounds.
    int first_round = 0;
    log::Trouble trouble;
  };

  void tell_of_stall(const Round& round);
  void log_position(const Round& round);
  void look_for_new_tables(const Round& round);
  void read_figures(const Round& round);
  void move_history(const Round& round);
  void mark_time(const Round& round);
  void test_some_tables(const Round& round);
  void expire_rows(const Round& round);

  CaptureConfig capture_;
  std::shared_ptr<const Capture> streamed_;
  CleanupConfig cleanup_;
  Bytes history_size_;
  std::function<void(const SlotFigures&)> observer_;
  std::vector<Chore> chores_;
  int rounds_ = 0;

  std::optional<std::string> recorded_stall_;  ///< Its cause. Unset until this stream has replaced the last one's.
  Lsn logged_;
  std::size_t unrelayed_tables_ = 0;
  log::Trouble unrelayed_;
  std::size_t next_to_test_ = 0;
  std::optional<SlotCleanup> expiring_;
  Instant expire_at_;
};

}  // namespace outbox
