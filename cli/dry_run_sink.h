#pragma once

#include <memory>

#include "base/sink.h"
#include "cdc/admin/delivery_state.h"
#include "publisher/destination.h"

namespace outbox {

/// Prints each message to stdout as a line of JSON, and confirms it once it is written. It refuses what the sink of
/// `destination` would, which must outlive it.
/// With `delivery`, each line also says what the relay has done with the event.
[[nodiscard]] std::unique_ptr<Sink> make_dry_run_sink(Destination& destination, const DeliveryState* delivery);

}  // namespace outbox
