#include "relay/hold_log.h"

#include "base/text.h"
#include "telemetry/log.h"

namespace outbox {

void HoldLog::update(const Ledger::Entry* held, const std::string& limit, Mapping& mapping, Instant now, Wait& wait) {
  if (ticket_ != 0 && (held == nullptr || held->ticket != ticket_)) {
    if (logged_) log::about(id_, log::Level::info, "message {} is no longer held", shell_word(id_));
    description_.clear();
    id_.clear();
    ticket_ = 0;
    logged_ = false;
  }
  if (held == nullptr) return;

  const auto reason = limit.empty() ? held->reason : fmt::format("{}, and {}", limit, held->reason);
  // A suspect has no reason of its own, so the last description stands. A new kind of refusal is logged at once.
  if (held->refusal != Verdict::suspect && (ticket_ == 0 || held->refusal != verdict_ || reason != reason_)) {
    if (held->refusal != verdict_) quiet_until_ = {};
    ticket_ = held->ticket;
    verdict_ = held->refusal;
    reason_ = reason;
    id_ = mapping.message_id(*held->event);
    const auto word = shell_word(id_);
    logged_ = false;
    description_ = fmt::format("holding message {}: {}", word, reason);
    if (!park_command_.empty()) {
      // An id that starts with a dash would be read as a flag.
      description_ +=
          fmt::format("; to set it aside, run: {} {}{}", park_command_, id_.starts_with('-') ? "-- " : "", word);
    }
  }
  if (logged_ || description_.empty()) return;
  if (now < quiet_until_) return wait.until(quiet_until_);
  log::write(log::Level::warning, description_, id_);
  logged_ = true;
  quiet_until_ = now + 2s;
}

}  // namespace outbox
