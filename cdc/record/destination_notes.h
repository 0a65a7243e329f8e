#pragma once

#include "base/destination_record.h"
#include "cdc/pg/connection.h"

namespace outbox {

enum class RecordAccess { read, read_and_write };

/// The part of the slot's record that has them. Each call makes a connection of its own. Any failure is a temporary
/// one, since it is for whoever reads the slot to judge what is wrong with the database.
[[nodiscard]] DestinationRecord destination_notes(const PostgresAddress& address, const std::string& slot,
                                                  RecordAccess access);

}  // namespace outbox
