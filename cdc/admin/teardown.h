#pragma once

#include <functional>
#include <string>
#include <vector>

#include "cdc/slot/capture.h"

namespace outbox {

struct TeardownPlan {
  struct Step {
    std::string object;
    std::function<void()> drop;
  };
  std::vector<Step> steps;              ///< In order. Forcing a teardown that was interrupted finishes it.
  std::vector<std::string> objections;  ///< What would be lost or disturbed.
};

/// Changes nothing. The steps use `sql`, and end the session of a slot's holder. Blocks; throws Error.
[[nodiscard]] TeardownPlan plan_teardown(PgConnection& sql, const CaptureConfig& config);

}  // namespace outbox
