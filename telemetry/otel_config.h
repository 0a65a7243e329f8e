#pragma once

#include <map>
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

  /// Reads OpenTelemetry's standard variables from `variables`, all of whose names start with OTEL_. Nothing if tracing
  /// is off. One that is not served, or cannot be used, is a warning and never a reason to stop delivering.
  [[nodiscard]] static std::optional<OtelConfig> from(const std::map<std::string, std::string>& variables);
};

}  // namespace outbox
