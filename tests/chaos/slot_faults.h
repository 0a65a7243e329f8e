// Faults in which someone else takes or moves the relay's slot. Each needs a healthy stage, and leaves one relay
// running.
#pragma once

#include "tests/chaos/stage.h"

namespace outbox::test {

// Freezes the relay until a standby has taken over and caught up, and wakes it. Once it stands by in its turn, one of
// the two is stopped.
void wake_after_takeover(Stage& stage);

enum class SlotMove { kAdvance, kRecreate };
// Why the relay does not hold the slot when it is moved.
enum class Absence { kStopped, kCutOff };

// Moves the slot past events that the relay has not seen. Throws unless the relay then exits with status 3, and the
// runbook succeeds with the command that the relay gave.
void move_slot(Stage& stage, SlotMove move, Absence absence);

}  // namespace outbox::test
