#pragma once

#include <functional>
#include <optional>
#include <string>

#include "base/units.h"
#include "telemetry/span.h"

namespace outbox {

struct OtelConfig {
  std::string origin;  ///< scheme://host:port
  std::string path;
  Attributes headers;
  Attributes resource;
  std::string ca_file;
  Duration timeout = 10s;
  Duration delay = 5s;
  std::size_t most_queued = 2048;

  /// Reads OpenTelemetry's standard variables through `variable`, which gives empty text for one that is not set.
  /// Nothing if tracing is off. A value that cannot be used is a warning, never a reason to stop delivering.
  [[nodiscard]] static std::optional<OtelConfig> from(const std::function<std::string(const std::string&)>& variable);
};

}  // namespace outbox
