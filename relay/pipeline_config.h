#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "relay/ledger.h"
#include "relay/set_aside_totals.h"
#include "relay/window.h"

namespace outbox {

enum class Policy {
  hold,
  park,
  drop,
  defer,
  allow,  ///< For an unroutable event that needs no subscriber.
};

/// What becomes of an event whose time has not come.
enum class NotYetDue { send, schedule, leave_out };

struct PipelineConfig {
  LedgerLimits limits;
  WindowRules window;
  bool strict_order = true;  ///< No other key passes an event that waits for the confirm of its own.
  Policy on_unroutable = Policy::hold;
  Policy on_invalid = Policy::hold;
  Policy on_nack = Policy::hold;
  std::vector<std::string> allowed_unroutable;  ///< Topic patterns.
  SetAsideLimits set_aside_limits;
  bool retries = false;  ///< It sends the slot's deferred and scheduled events. Only then may it defer.
  NotYetDue not_yet_due = NotYetDue::send;
  std::function<Timestamp()> clock = wall_clock;  ///< Only to tell whether an event is due.
  Duration grace_period = 10s;
  /// How long to bear trouble without progress before giving up. Without it, for ever.
  std::optional<Duration> patience;
  /// The sink may take as long as it likes over a message, as a pager does whose user is reading.
  bool waits_for_sink = false;
  /// See HoldLog. If it is set, the store is asked whether an operator has run it.
  std::string park_command;

  /// For a pipeline that does not retry: why an event must not go, since it could overtake one that was set aside
  /// before. Empty if it may. It is asked in the order in which a key's events are sent.
  std::function<std::string(const Event&, const std::string& id, OrderingKey, Route)> obstacle;
  /// For a dry run and `tail`: words that let it pass over the invalid message with this id, or none.
  std::function<std::string(const std::string&)> excuse;

  std::function<void(const Event&)> on_confirmed;
  std::function<void(const Event&)> on_retired;  ///< See Ledger.

  [[nodiscard]] bool may_park() const { return on_invalid == Policy::park || on_unroutable == Policy::park; }
};

}  // namespace outbox
