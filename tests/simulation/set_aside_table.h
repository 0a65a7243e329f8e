#pragma once

#include "tests/simulation/world.h"

namespace outbox::simulation {

/// Does to the world's table what the real store does to PostgreSQL's. Who waits is worked out afresh each time.
[[nodiscard]] SetAsideAnswer perform(World& world, const SetAsideWork& work);

}  // namespace outbox::simulation
