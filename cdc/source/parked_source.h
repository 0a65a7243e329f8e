#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "base/source.h"
#include "cdc/pg/address.h"

namespace outbox {

/// The events of these entries of outbox_relay.parked, oldest first, as an operator may have corrected them.
/// `accepted_table` is empty if the outbox table was not looked at. Blocks until the query is under way; throws Error.
[[nodiscard]] std::unique_ptr<Source> make_parked_source(const PostgresAddress& address,
                                                         std::span<const std::int64_t> entries, Layout accepted_table);

}  // namespace outbox
