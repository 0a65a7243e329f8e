#include "cdc/slot/audit_time.h"

#include <mutex>

namespace outbox {
namespace {

AuditTime count_audits(int change) {
  static std::mutex mutex;
  static int running = 0;
  static Instant counted_until;
  static Clock::duration total{};
  const std::scoped_lock lock{mutex};
  const auto now = Clock::now();
  if (running > 0) total += now - counted_until;
  counted_until = now;
  running += change;
  return {running > 0, total};
}

}  // namespace

RunningAudit::RunningAudit() { count_audits(+1); }
RunningAudit::~RunningAudit() { count_audits(-1); }
AuditTime audit_time() { return count_audits(0); }

}  // namespace outbox
