#pragma once

#include "base/finding.h"
#include "publisher/stream/config.h"

namespace outbox::stream {

/// See Destination::check().
void check_stream(const Config& config, Findings& findings);

}  // namespace outbox::stream
