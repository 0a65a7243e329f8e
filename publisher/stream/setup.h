#pragma once

#include "publisher/destination.h"
#include "publisher/stream/config.h"

// The stream's side of `init` and `check`. See Destination.
namespace outbox::stream {

void declare_stream(const Config& config, const Destination::Report& report);

void check_stream(const Config& config, Findings& findings);

}  // namespace outbox::stream
