#pragma once

#include "tests/simulation/world.h"

namespace outbox::simulation {

/// Carries out what the real EndpointSupervisor and RequestQueue decide, against an endpoint that fails for some
/// events and at times for all.
[[nodiscard]] std::unique_ptr<WatchedSink> make_endpoint_sink(World& world);

}  // namespace outbox::simulation
