#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "base/source.h"
#include "cdc/slot/capture.h"

namespace outbox {

/// The events of these entries, oldest first, as an operator may have corrected them. A value that was too large to
/// park is read from its row in the outbox table, which blocks.
/// Blocks until the query is under way; throws Error.
[[nodiscard]] std::unique_ptr<Source> make_parked_source(const PostgresAddress& address, const CaptureConfig& capture,
                                                         SetAsideKind kind, std::span<const std::int64_t> entries,
                                                         OutboxTables tables);

}  // namespace outbox
