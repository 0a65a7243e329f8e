#pragma once

#include <cstddef>

#include "tests/chaos/stage.h"

namespace outbox::test {

// Strikes the stage with that many faults, in rounds that each begin with a healthy relay and a horizon. Prints each
// fault as it strikes, and a tally at the end. Throws if a fault leaves no evidence, or the relay does not recover.
void play_faults(Stage& stage, std::size_t faults);

}  // namespace outbox::test
