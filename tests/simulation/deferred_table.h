#pragma once

#include "tests/simulation/world.h"

namespace outbox::simulation {

/// Does for the world's deferred events what DeferredTable does in PostgreSQL.
[[nodiscard]] DeferredAnswer perform_deferred_work(World& world, const StoreBatch& batch);

}  // namespace outbox::simulation
