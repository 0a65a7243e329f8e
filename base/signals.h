#pragma once

#include <string_view>

namespace outbox {

/// From now on SIGTERM, SIGINT and SIGHUP only ask for a stop, and wake the main loop. A second one ends the process.
void catch_stop_signals();

/// From now on they end the process at once again.
void release_stop_signals();

[[nodiscard]] bool stop_requested();

/// The name of the signal that asked for the stop.
[[nodiscard]] std::string_view stop_signal();

}  // namespace outbox
