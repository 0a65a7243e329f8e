#include "relay/key_wait_watch.h"

#include <utility>

#include "telemetry/log.h"

namespace outbox {
namespace {

constexpr Duration kKeyWaitPeriod = 2s;
constexpr Duration kQuietAfterAWarning = 1min;

}  // namespace

void KeyWaitWatch::observe(const Turn& turn, Instant now, Wait& wait) {
  if (waiting_since_) total_ += now - *waiting_since_;
  waiting_since_ = turn.waits_for_key ? std::optional{now} : std::nullopt;
  if (period_ && now >= period_->start + kKeyWaitPeriod) judge(turn, now);
  if (!period_ && (turn.waits_for_key || is_limited_)) period_ = {now, total_, turn.confirmed};
  if (period_) wait.until(period_->start + kKeyWaitPeriod);
}

// A destination that confirms nothing would hold up events of any key.
void KeyWaitWatch::judge(const Turn& turn, Instant now) {
  const auto period = *std::exchange(period_, {});
  is_limited_ = turn.is_behind && turn.confirmed > period.confirmed_before &&
                (total_ - period.waited_before) * 3 >= (now - period.start) * 2;
  if (is_limited_ && !has_logged_ && now >= quiet_until_) {
    log::write(log::Level::warning, cause());
    has_logged_ = true;
    quiet_until_ = now + kQuietAfterAWarning;
  }
  if (!is_limited_ && std::exchange(has_logged_, false)) log::info("waiting for keys no longer sets the pace");
}

std::string KeyWaitWatch::cause() const {
  if (!is_limited_) return {};
  return fmt::format("the relay falls behind because each event waits for the confirm of the last one of its key; {}",
                     strict_order_ ? "let other keys pass with --strict-order=false, or choose a finer --ordering-key"
                                   : "--strict-order=false is set already, so choose a finer --ordering-key");
}

}  // namespace outbox
