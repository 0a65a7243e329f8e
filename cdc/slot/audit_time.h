#pragma once

#include "base/wait.h"

// An audit takes as long as its backlog needs, on whatever thread. So the main loop has to know of it, or would take it
// for a server that does not answer.
namespace outbox {

/// The process is auditing while one of these exists.
struct RunningAudit {
  RunningAudit();
  RunningAudit(const RunningAudit&) = delete;
  RunningAudit& operator=(const RunningAudit&) = delete;
  ~RunningAudit();
};

struct AuditTime {
  bool is_running = false;
  Clock::duration total{};  ///< Up to now.
};

[[nodiscard]] AuditTime audit_time();

}  // namespace outbox
