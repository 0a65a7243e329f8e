// Faults in which an administrator changes the default table or the publication. Each needs a healthy stage, and leaves
// one relay running.
#pragma once

#include "tests/chaos/stage.h"

namespace outbox::test {

// One piece of harmless maintenance, under the running relay or while it is stopped. Throws if the relay exits.
void maintain(Stage& stage);

// Writes a row that bypasses the stream, and undoes what made it do so. Throws unless the database refuses that, or the
// relay exits with status 3. The row is none of the checker's, and is removed.
void hide_a_row(Stage& stage);

}  // namespace outbox::test
