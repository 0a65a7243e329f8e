#pragma once

#include <set>
#include <string>

#include "base/message.h"
#include "base/text.h"
#include "telemetry/log.h"
#include "telemetry/progress.h"

namespace outbox {

/// Counts the ways in which messages depart from their rows, and logs the first of each.
class AdjustmentLog {
 public:
  void note(const Message& message, Counts& counts) {
    for (const auto& [kind, description] : message.adjustments) {
      ++(kind == Adjustment::Kind::time ? counts.adjusted_times : counts.adjusted_properties);
      if (!logged_.insert(description).second) continue;
      log::about(message.id, log::Level::warning, "message {}: {}; further such messages are only counted",
                 shell_word(message.id), description);
    }
  }

 private:
  std::set<std::string> logged_;
};

}  // namespace outbox
